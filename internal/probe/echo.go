package probe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"time"
)

// The echo exchange is an HTTP request whose body comes back. So the coordinator can serve it beside its
// metrics, and the probe, which has no HTTP server, can send back every byte.
const (
	// EchoPort is where the probes listen.
	EchoPort = 8080
	// EchoPath is the path that the request is posted to.
	EchoPath = "/echo"
	// MaxEchoBytes bounds the body. It fills a jumbo frame.
	MaxEchoBytes = 10 << 10

	maxEchoHeaderBytes = 1 << 10
	echoTimeout        = 10 * time.Second
	maxEchoClients     = 64
)

// ErrNotEcho is an answer that does not end with what was sent.
var ErrNotEcho = errors.New("the answer is not an echo")

// Echo sends a body of at least size bytes, up to MaxEchoBytes, and waits until it has come back.
func Echo(conn io.ReadWriter, size int) error {
	token := fmt.Appendf(nil, "%016x", rand.Uint64())
	body := bytes.Repeat(token, size/len(token)+1)
	body = body[:min(len(body), MaxEchoBytes)]
	if _, err := fmt.Fprintf(conn, "POST %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s", EchoPath, len(body), body); err != nil {
		return err
	}
	answer := make([]byte, len(body)+maxEchoHeaderBytes)
	for read := 0; read < len(answer); {
		n, err := conn.Read(answer[read:])
		switch read += n; {
		case bytes.HasSuffix(answer[:read], body):
			return nil
		case errors.Is(err, io.EOF) && read > 0:
			return ErrNotEcho
		case err != nil:
			return err
		}
	}
	return ErrNotEcho
}

// ServeEcho sends back what each client sends, until the listener fails. Any pod may connect, so it bounds
// the number of clients, and the time and the bytes of each.
func ServeEcho(listener net.Listener) error {
	for clients := make(chan struct{}, maxEchoClients); ; {
		clients <- struct{}{}
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer func() { <-clients }()
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(echoTimeout)) // fails only on a closed connection
			// The client notices a failure.
			_, _ = io.CopyN(conn, conn, MaxEchoBytes+maxEchoHeaderBytes)
		}()
	}
}
