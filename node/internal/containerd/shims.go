//go:build linux

package containerd

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// KillShims ends the shims of the kubelet's pods, and returns an error until none is left. The pods' tasks must be
// gone. containerd 2.3 can leave a shim with no task running, and a shim outlives containerd.
func (c Config) KillShims() error {
	own, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return err
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		// The handle comes first, so that the signal cannot reach a later process with the same ID.
		process, failed := os.FindProcess(pid)
		if failed != nil {
			continue
		}
		// A cluster that runs in a container, as with kind, has shims with the same arguments.
		namespace, _ := os.Readlink(dir + "/ns/pid")
		if cmdline, _ := os.ReadFile(dir + "/cmdline"); namespace == own && c.isKubeletShim(string(cmdline)) {
			_ = process.Kill() // what fails here shows in the next call
			err = errors.New("a shim still runs, as process " + strconv.Itoa(pid))
		}
		_ = process.Release()
	}
	return err
}

// isKubeletShim takes a command line as /proc has it, with a zero byte after each argument.
func (c Config) isKubeletShim(cmdline string) bool {
	program, _, _ := strings.Cut(cmdline, "\x00")
	has := func(flag, value string) bool { return strings.Contains(cmdline, "\x00"+flag+"\x00"+value+"\x00") }
	return strings.HasPrefix(filepath.Base(program), "containerd-shim") && has("-namespace", kubeletNamespace) && has("-address", c.Socket)
}
