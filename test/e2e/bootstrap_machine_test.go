package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/lab/mirror"
)

var sharedMirror struct {
	sync.Once
	*mirror.Mirror
	err error
}

var embeddedToken = regexp.MustCompile(`"value": "([a-z0-9]{6}\.[a-z0-9]{16})"`)

// installed is the program that a join leaves on the machine.
const installed = "/opt/mooring/bin/mooring-node"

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

// generate returns what the plugin prints for this machine's Site, with the lab's mirror.
func (m *machine) generate(flags ...string) string {
	m.t.Helper()
	return m.generateOnly(slices.Concat(m.mirror.Flags, flags)...)
}

func (m *machine) generateOnly(flags ...string) string {
	m.t.Helper()
	script, err := m.lab.Run(m.t.Context(), m.lab.Checkout("bin/kubectl-mooring"), append([]string{"bootstrap", "--site=" + m.site}, flags...)...)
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

// interrupt runs a script, and kills it and its children as soon as it starts a step. It passes each line to seen.
func (m *machine) interrupt(path, step string, seen func(line string)) {
	m.t.Helper()
	ctx, kill := context.WithCancel(m.t.Context())
	defer kill()
	cmd := m.Command(ctx, "bash", path)
	progress, err := cmd.StderrPipe()
	expect.Must(m.t, err)
	expect.Must(m.t, cmd.Start())
	var said []string
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		said = append(said, lines.Text())
		if seen(lines.Text()); strings.Contains(lines.Text(), step) {
			kill()
		}
	}
	if err := cmd.Wait(); ctx.Err() == nil {
		m.t.Fatalf("the script ended before %q: %v\n%s", step, err, strings.Join(said, "\n"))
	}
}

// cutAPI makes the machine's own firewall refuse connections to the API server, until the result is called.
func (m *machine) cutAPI() (restore func()) {
	m.t.Helper()
	m.sh(`nft add table inet outage; nft add chain inet outage out '{ type filter hook output priority 0; }'
		nft add rule inet outage out tcp dport 6443 tcp flags syn reject with tcp reset`)
	return func() { m.sh("nft delete table inet outage") }
}

func (m *machine) setDrained(drained bool) {
	m.t.Helper()
	_, err := m.lab.Client.CoreV1().Nodes().Patch(m.t.Context(), m.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, drained), metav1.PatchOptions{})
	expect.Must(m.t, err)
}

// awaitNode waits until describe gives want for the machine's Node.
func (m *machine) awaitNode(want string, describe func(*corev1.Node) string) {
	m.t.Helper()
	expect.Eventually(m.t, "the Node to have "+want, func(ctx context.Context) error {
		node, err := m.Object(ctx)
		if err == nil && describe(node) != want {
			return errors.New("it has " + describe(node))
		}
		return err
	})
}

// files lists what is in the places where the script installs, with checksums under /etc.
func (m *machine) files() []string {
	m.t.Helper()
	return strings.Split(m.sh(`find /etc /opt /usr/local/{bin,sbin} /usr/libexec /var -xdev | sort; find /etc -type f -exec cksum {} + | sort`), "\n")
}
