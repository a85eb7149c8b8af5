// Package fleet_test follows docs/fleet.md, command by command, on plain Debian servers with sshd.
package fleet_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

var machines = flag.Int("machines", 10, "how many machines the file of hosts lists, of which the last is unreachable at first; at least 4")

var provider *lab.Node

func TestMain(m *testing.M) {
	os.Exit(lab.Main(m, lab.Options{Mooring: true, Setup: func(ctx context.Context, l *lab.Lab) (err error) {
		if err := l.InstallProvider(ctx); err != nil {
			return err
		}
		if provider, err = l.AddProviderNode(ctx, "provider"); err != nil {
			return err
		}
		return l.InstallMooring(ctx)
	}}))
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// operator types commands into a shell.
type operator struct {
	t   *testing.T
	lab *lab.Lab
	dir string
	// guide holds the guide's blocks of commands that have not been run yet.
	guide []string
	// extraFlags are added to the plugin's commands, by their names. The lab has no internet, so these name its mirror.
	extraFlags map[string][]string
}

func newOperator(t *testing.T, l *lab.Lab) *operator {
	o := &operator{t: t, lab: l, dir: t.TempDir(), extraFlags: map[string][]string{}}
	page, err := os.ReadFile(l.Checkout("docs/fleet.md"))
	expect.Must(t, err)
	for _, block := range shellBlock.FindAllStringSubmatch(string(page), -1) {
		o.guide = append(o.guide, strings.ReplaceAll(block[1], "registry.example/checkout:1", lab.EchoImage))
	}
	return o
}

// next returns the guide's next block, which must be about the given command.
func (o *operator) next(about string) string {
	o.t.Helper()
	if len(o.guide) == 0 || !strings.Contains(o.guide[0], about) {
		o.t.Fatalf("the guide does not go on with %q, but with %q", about, o.guide)
	}
	block := o.guide[0]
	o.guide = o.guide[1:]
	return block
}

// run runs commands, and checks the exit code and what they print.
func (o *operator) run(commands string, code int, says ...string) string {
	o.t.Helper()
	return o.runUntil(commands, "", code, says...)
}

// runUntil is run, with Ctrl-C pressed at the first line that holds interruptAt, unless that is empty.
func (o *operator) runUntil(commands, interruptAt string, code int, says ...string) string {
	o.t.Helper()
	wrapper := `set -e; exec 2>&1; trap : INT; kubectl() { case "$1 $2" in `
	for name, flags := range o.extraFlags {
		wrapper += fmt.Sprintf(`"mooring %s") set -- "${@:1:2}" %s "${@:3}";; `, name, lab.ShellQuote(flags...))
	}
	cmd := o.lab.Shell(o.t.Context(), wrapper+"esac; command kubectl \"$@\"; }\n"+commands)
	cmd.Dir = o.dir
	printed, err := cmd.StdoutPipe()
	expect.Must(o.t, err)
	expect.Must(o.t, cmd.Start())
	var output strings.Builder
	for lines := bufio.NewScanner(printed); lines.Scan(); {
		output.WriteString(lines.Text() + "\n")
		o.t.Log(lines.Text())
		if interruptAt != "" && strings.Contains(lines.Text(), interruptAt) {
			expect.Must(o.t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
			interruptAt = ""
		}
	}
	if err := cmd.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) || cmd.ProcessState.ExitCode() != code {
		o.t.Fatalf("%s\nshould exit with %d, but ended with %v", commands, code, err)
	}
	for _, want := range says {
		if !regexp.MustCompile(want).MatchString(output.String()) {
			o.t.Fatalf("%s\nprinted nothing that matches %q", commands, want)
		}
	}
	return output.String()
}
