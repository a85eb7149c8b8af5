//go:build !linux

package lend

import (
	"errors"
	"net"
	"os"
	"syscall"
)

func sendSocket(*net.UnixConn, string) error { return errors.ErrUnsupported }

func receiveSocket(*net.UnixConn) (*os.File, error) { return nil, errors.ErrUnsupported }

func isSocketOf(*os.File, string) bool { return false }

func replaceSocket(syscall.RawConn, *os.File) error { return errors.ErrUnsupported }

func isProbe(*net.UnixConn) bool { return false }
