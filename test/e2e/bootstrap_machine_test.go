package e2e

import (
	"bufio"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/lab/mirror"
)

var sharedMirror struct {
	sync.Once
	*mirror.Mirror
	err error
}

var embeddedToken = regexp.MustCompile(`TOKEN='([a-z0-9.]+)'`)

// machine is a host with systemd and no Kubernetes, in a Site of its own name.
type machine struct {
	*lab.Host
	t      *testing.T
	lab    *lab.Lab
	mirror *mirror.Mirror
	site   string
}

func newMachine(t *testing.T, options lab.HostOptions, site, spec string) *machine {
	t.Helper()
	l := withMooring(t)
	sharedMirror.Do(func() { sharedMirror.Mirror, sharedMirror.err = mirror.Start(l) })
	expect.Must(t, sharedMirror.err)
	expect.Must(t, l.Apply(t.Context(), fmt.Sprintf("{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: %s}, spec: {%s}}", site, spec)))
	options.Systemd = true
	return &machine{Host: l.NewHost(t, options), t: t, lab: l, mirror: sharedMirror.Mirror, site: site}
}

// generate returns what the plugin prints for this machine's Site.
func (m *machine) generate(flags ...string) string {
	m.t.Helper()
	script, err := m.lab.Run(m.t.Context(), m.lab.Checkout("bin/kubectl-mooring"),
		slices.Concat([]string{"bootstrap", "--site=" + m.site}, m.mirror.Flags, flags)...)
	expect.Must(m.t, err)
	return script
}

// sh runs shell commands on the machine, and returns their output.
func (m *machine) sh(commands string, args ...string) string {
	m.t.Helper()
	output, err := m.Run(m.t.Context(), "bash", append([]string{"-ec", commands, "bash"}, args...)...)
	expect.Must(m.t, err)
	return strings.TrimSpace(output)
}

// pipe feeds a script to a command line, as ssh would, and fails the test unless it ends and speaks as expected.
func (m *machine) pipe(script, command string, succeeds bool, says ...string) string {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), 12*time.Minute) // past the script's own limit
	defer cancel()
	cmd := m.Command(ctx, "bash", "-c", command)
	cmd.Stdin = strings.NewReader(script)
	output, err := cmd.CombinedOutput()
	if (err == nil) != succeeds {
		m.t.Fatalf("%s: want success=%t, got %v:\n%s", command, succeeds, err, output)
	}
	for _, want := range says {
		if !strings.Contains(string(output), want) {
			m.t.Fatalf("%s did not say %q:\n%s", command, want, output)
		}
	}
	return string(output)
}

// interrupt runs a script, and kills it and its children as soon as it starts a step.
func (m *machine) interrupt(path, step string) {
	m.t.Helper()
	ctx, kill := context.WithCancel(m.t.Context())
	defer kill()
	cmd := m.Command(ctx, "bash", path)
	progress, err := cmd.StderrPipe()
	expect.Must(m.t, err)
	expect.Must(m.t, cmd.Start())
	var said []string
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if said = append(said, lines.Text()); strings.Contains(lines.Text(), step) {
			kill()
		}
	}
	if err := cmd.Wait(); ctx.Err() == nil {
		m.t.Fatalf("the script ended before %q: %v\n%s", step, err, strings.Join(said, "\n"))
	}
}

// files lists what is in the places where the script installs, with checksums under /etc.
func (m *machine) files() []string {
	m.t.Helper()
	return strings.Split(m.sh(`find /etc /opt /usr/local/{bin,sbin} /usr/libexec /var -xdev | sort; find /etc -type f -exec cksum {} + | sort`), "\n")
}
