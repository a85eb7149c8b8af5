package join_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

func TestTheREADMEsLine(t *testing.T) {
	lab.Parallel(t)
	s := newServer(t, withMooring(t), "piped", "10.61.0.0/24")
	expect.Must(t, s.mirror.AddRuntime(pinned.RuntimeDir()))
	if user := strings.TrimSpace(s.succeeds("ssh piped whoami")); user != lab.SSHUser {
		t.Fatalf("ssh logs in as %q", user)
	}

	// The operator's shell has no pipefail, so the exit code is that of ssh.
	plain := s.files()
	s.fails("kubectl mooring bootstrap --site misspelt | ssh piped sudo bash -s", "misspelt")
	s.fails(s.bootstrap()+" --no-such-flag | ssh piped sudo bash -s", "no-such-flag")
	s.fails(s.bootstrap()+" | ssh piped bash -s", "[root]")
	if diff := cmp.Diff(plain, s.files()); diff != "" {
		t.Errorf("a line that failed changed the server:\n%s", diff)
	}

	t.Log(s.succeeds(s.bootstrap() + " | ssh piped sudo bash -s"))
	pod := s.runPod("piped")
	s.awaitLogs(pod)
	s.awaitMetrics(pod)

	// All of the above has checked the host key, if another one is refused.
	s.sh(`rm /etc/ssh/ssh_host_*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key; systemctl restart ssh`)
	s.fails("ssh piped true", "Host key verification failed")
}

func TestSudoWithAPassword(t *testing.T) {
	lab.Parallel(t)
	s := newServer(t, withMooring(t), "guarded", "10.62.0.0/24")
	expect.Must(t, s.mirror.AddRuntime(pinned.RuntimeDir()))
	const login = lab.SSHPasswordUser + "@guarded"

	s.fails(s.bootstrap()+" | ssh "+login+" sudo bash -s", "a terminal is required")
	s.sh("test ! -e /opt/mooring")

	s.succeeds(s.bootstrap() + " >join.sh && scp join.sh " + login + ":")
	s.typePassword("ssh -t " + login + " sudo bash join.sh")
	s.runPod("guarded")
}

// typePassword runs a line in a terminal, answers sudo's prompt, and fails the test unless the line succeeds.
func (s *server) typePassword(line string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), lineLimit)
	defer cancel()
	cmd := s.lab.Shell(ctx, lab.ShellQuote("script", "--quiet", "--return", "--command", line, "/dev/null"))
	cmd.Dir = s.dir
	keyboard, err := cmd.StdinPipe()
	expect.Must(s.t, err)
	pipe, err := cmd.StdoutPipe()
	expect.Must(s.t, err)
	expect.Must(s.t, cmd.Start())

	screen := bufio.NewReader(pipe)
	prompt, _ := screen.ReadString(':') // without the colon, the next check fails
	if !strings.HasSuffix(prompt, "password for "+lab.SSHPasswordUser+":") {
		s.t.Fatalf("%s printed %q, and not sudo's prompt", line, prompt)
	}
	fmt.Fprintln(keyboard, lab.SSHPassword)
	output, _ := io.ReadAll(screen) // Wait reports what went wrong
	if err := cmd.Wait(); err != nil {
		s.t.Fatalf("%s: %v\n%s", line, err, output)
	}
}
