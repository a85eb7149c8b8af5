package apiserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"syscall"
)

// freePorts finds unused loopback ports. They lie below the ephemeral range, so that no outgoing connection
// takes one while its server restarts. They also leave out 20244 and those from 29000, which tests of the agent listen on.
func freePorts(count int) ([]string, error) {
	const first, span, tries = 21000, 8000, 100
	var ports []string
	var err error
	for range tries {
		port := strconv.Itoa(first + rand.IntN(span))
		var listener net.Listener
		if listener, err = net.Listen("tcp", "127.0.0.1:"+port); err != nil {
			continue
		}
		defer listener.Close() // held until the end, so that no port is picked twice
		if ports = append(ports, port); len(ports) == count {
			return ports, nil
		}
	}
	return nil, fmt.Errorf("find a free port: %w", err)
}

// portWasTaken reports whether a start failed on a port in use. The error includes the end of the program's log.
func portWasTaken(err error) bool { return strings.Contains(err.Error(), syscall.EADDRINUSE.Error()) }
