// Package hosttest gives a test a host of its own: a folder of
// files, a fresh network namespace, and the real kube-proxy running in it.
package hosttest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mooring-dev/mooring/internal/hostfs"
)

// Root returns a host root that holds these files.
func Root(t testing.TB, files map[string]string) hostfs.Root {
	t.Helper()
	root := hostfs.Root(t.TempDir())
	for name, content := range files {
		Write(t, root, name, content)
	}
	return root
}

// Write adds a file to a host root, and returns its path.
func Write(t testing.TB, root hostfs.Root, name, content string) string {
	t.Helper()
	path := filepath.Join(string(root), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Shell runs a script, and returns its output. It refuses to run outside
// InNamespace, where it could change the machine's own firewall.
func Shell(t testing.TB, script string) string {
	t.Helper()
	requireNamespace(t)
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, out)
	}
	return string(out)
}

// inside is set, to the test's name, in the process that InNamespace starts.
const inside = "MOORING_TEST_IN_NAMESPACE"

func requireNamespace(t testing.TB) {
	t.Helper()
	if os.Getenv(inside) == "" {
		t.Fatal("this must run within InNamespace")
	}
}
