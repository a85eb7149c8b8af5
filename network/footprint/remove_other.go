//go:build !linux

package footprint

import "errors"

// Remove works only on Linux.
func Remove(string) error { return errors.ErrUnsupported }
