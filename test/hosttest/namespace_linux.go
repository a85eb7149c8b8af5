package hosttest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
)

// InNamespace runs body in a new process, whose network namespace has only loopback. It needs a process,
// because a namespace belongs to a thread and goroutines move between threads.
func InNamespace(t *testing.T, body func(t *testing.T)) {
	t.Helper()
	if os.Getenv(inside) != "" {
		Shell(t, "ip link set lo up")
		body(t)
		return
	}
	if testing.Short() {
		t.Skip("needs a network namespace")
	}
	if os.Geteuid() != 0 {
		expect.Skip(t, "root, to make a network namespace")
	}
	for _, program := range []string{"ip", "nft", "iptables-nft", "iptables-legacy"} {
		if _, err := exec.LookPath(program); err != nil {
			expect.Skip(t, "the program "+program)
		}
	}
	t.Parallel()

	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run="+strings.Join(levels, "/"))
	child.Env = append(os.Environ(), inside+"="+t.Name(), "XTABLES_LOCKFILE="+filepath.Join(t.TempDir(), "lock"))
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	out, err := child.CombinedOutput()
	switch {
	case err == nil && bytes.Contains(out, []byte("--- SKIP: "+t.Name()+" ")):
		t.Skipf("%s", out)
	case err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" ")):
		t.Fatalf("%v\n%s", err, out)
	case testing.Verbose():
		t.Logf("%s", out)
	}
}
