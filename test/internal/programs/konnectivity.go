package programs

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
)

const konnectivityModule = "sigs.k8s.io/apiserver-network-proxy"

// Konnectivity returns the path of konnectivity's "server" or "agent", through which a managed API server reaches nodes.
func (s Set) Konnectivity(program string) string { return filepath.Join(s.konnectivityDir, program) }

// FetchKonnectivity builds both programs unless the cache has them.
func (s Set) FetchKonnectivity(ctx context.Context, progress io.Writer) error {
	if runnable(s.Konnectivity("server")) {
		return nil
	}
	fmt.Fprintf(progress, "Building %s (once; a few minutes)\n", s.konnectivityDir)
	return publish(s.konnectivityDir, func(dir string) error {
		return run(ctx, "go", "build", "-C", filepath.Join(s.Checkout, "tools"), "-ldflags=-s", "-o", dir+"/", konnectivityModule+"/cmd/server", konnectivityModule+"/cmd/agent")
	})
}
