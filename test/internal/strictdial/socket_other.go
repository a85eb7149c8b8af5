//go:build !linux

package strictdial

import "errors"

func retryOnce(int) error { return errors.ErrUnsupported }

func checkRetransmissions(int) error { return errors.ErrUnsupported }
