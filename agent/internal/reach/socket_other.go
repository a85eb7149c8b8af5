//go:build !linux

package reach

import (
	"errors"
	"net"
	"syscall"
)

func limitSegments(syscall.RawConn, int) error { return errors.ErrUnsupported }

func segmentSize(net.Conn) int { return 0 }
