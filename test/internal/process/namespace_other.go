//go:build !linux

package process

import (
	"errors"
	"os/exec"
)

var errNoNamespaces = errors.New("namespaces need Linux")

// InNetwork fails: this system has no namespaces.
func InNetwork(string, func() error) error { return errNoNamespaces }

// Unshare makes cmd fail to start: this system has no namespaces.
func Unshare(cmd *exec.Cmd) { cmd.Err = errNoNamespaces }

func bindLifetime(_ *exec.Cmd, pidNamespace string) error {
	if pidNamespace != "" {
		return errNoNamespaces
	}
	return nil
}
