package hosttest

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

// FrontPort is the port of a Front, and FrontURL its address.
const (
	FrontPort = "7443"
	FrontURL  = "https://127.0.0.1:" + FrontPort
)

// Front gives the API server a second address, as a load balancer does, until retire is called or the test ends.
func Front(t *testing.T, server *apiserver.Server) (retire func()) {
	t.Helper()
	requireNamespace(t)
	listener, err := net.Listen("tcp", "127.0.0.1:"+FrontPort)
	expect.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	retire = func() { _ = listener.Close(); cancel() }
	t.Cleanup(retire)
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			go func() {
				defer in.Close()
				defer context.AfterFunc(ctx, func() { in.Close() })()
				if out, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "https://")); err == nil {
					defer out.Close()
					go func() { _, _ = io.Copy(in, out); in.Close() }()
					_, _ = io.Copy(out, in)
				}
			}()
		}
	}()
	return retire
}

// BehindFront returns a copy of a kubeconfig that names FrontURL.
func BehindFront(t *testing.T, server *apiserver.Server, kubeconfig string) string {
	t.Helper()
	content, err := os.ReadFile(kubeconfig)
	expect.Must(t, err)
	return Write(t, hostfs.Root(t.TempDir()), "kubeconfig", strings.Replace(string(content), server.URL, FrontURL, 1))
}
