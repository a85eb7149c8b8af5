// Package join_test joins plain Debian servers as an operator does, over SSH and through sudo.
//
// The tests share one lab. The one that starts from the last release runs first and alone; the others call
// lab.Parallel and then withMooring.
package join_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/programs"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/lab/mirror"
	"github.com/mooring-dev/mooring/test/sitetest"
)

// lineLimit is past the join's own deadline, so that a join that fails says why.
const lineLimit = 12 * time.Minute

var (
	pinned   programs.Set
	release  programs.Release
	provider *lab.Node
)

func TestMain(m *testing.M) {
	// The first call builds the release while there is a network, and the second finds it in the cache.
	locate := func() (err error) {
		if pinned, err = programs.Locate(); err == nil {
			release, err = pinned.BuildRelease(context.Background(), programs.LastRelease)
		}
		return err
	}
	os.Exit(lab.Main(m, lab.Options{Mooring: true, VerifyKubelets: true, Prepare: locate, Setup: func(ctx context.Context, l *lab.Lab) (err error) {
		if err := locate(); err != nil {
			return err
		}
		if err := l.InstallProvider(ctx); err != nil {
			return err
		}
		provider, err = l.AddProviderNode(ctx, "provider")
		return err
	}}))
}

var install struct {
	sync.Once
	err error
}

// withMooring returns the shared lab with the working tree's Mooring. The first caller installs it.
func withMooring(t *testing.T) *lab.Lab {
	t.Helper()
	l := lab.Shared(t)
	install.Do(func() {
		ctx := context.WithoutCancel(t.Context())
		if install.err = l.InstallMooring(ctx); install.err == nil {
			install.err = l.AwaitVersion(ctx, provider.Host, "dev")
		}
	})
	expect.Must(t, install.err)
	return l
}

// server is a host with sshd, in a Site of the same name.
type server struct {
	*lab.Host
	t       *testing.T
	lab     *lab.Lab
	mirror  *mirror.Mirror
	service *lab.EchoService
	// dir is the operator's working folder.
	dir string
}

func newServer(t *testing.T, l *lab.Lab, name, subnet string) *server {
	t.Helper()
	files, err := mirror.Start(l)
	expect.Must(t, err)
	sitetest.Create(t, l.APIServer, name, fmt.Sprintf("{nodeCIDRs: [%s]}", subnet))
	host := l.NewHost(t, lab.HostOptions{Name: name, Subnet: subnet, SSH: true})
	expect.Must(t, host.InstallCNI())
	return &server{Host: host, t: t, lab: l, mirror: files, service: l.NewEchoService(t, name+"-echo"), dir: t.TempDir()}
}

// bootstrap returns the plugin's command line for this server.
func (s *server) bootstrap() string {
	return "kubectl mooring bootstrap --site " + s.Name + " " + lab.ShellQuote(s.mirror.Flags...)
}

// try runs a line in the operator's shell, and returns all that it prints.
func (s *server) try(line string) (string, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), lineLimit)
	defer cancel()
	cmd := s.lab.Shell(ctx, line)
	cmd.Dir = s.dir
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (s *server) succeeds(line string) string {
	s.t.Helper()
	output, err := s.try(line)
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return output
}

func (s *server) fails(line, says string) {
	s.t.Helper()
	if output, err := s.try(line); err == nil || !strings.Contains(output, says) {
		s.t.Errorf("%s\nshould fail and say %q, but ended with %v:\n%s", line, says, err, output)
	}
}

// sh runs shell commands on the server itself, and returns their output.
func (s *server) sh(commands string) string {
	s.t.Helper()
	output, err := s.Run(s.t.Context(), "bash", "-ec", commands)
	expect.Must(s.t, err)
	return strings.TrimSpace(output)
}

// files lists what is in the places where a join installs, with checksums under /etc.
func (s *server) files() []string {
	s.t.Helper()
	return strings.Split(s.sh(`find /etc /opt /usr/local /usr/libexec /var -xdev | sort; find /etc -type f -exec cksum {} + | sort`), "\n")
}

// runPod starts a pod, and waits until its Services work.
func (s *server) runPod(name string) *lab.Pod {
	s.t.Helper()
	expect.Eventually(s.t, "the node to be Ready", s.Ready)
	pod, err := s.RunPod(s.t.Context(), name)
	expect.Must(s.t, err)
	s.awaitServices(pod)
	return pod
}

// awaitServices moves the Service's endpoint, which only a live proxy follows, and waits until the pod reaches it by name.
func (s *server) awaitServices(pod *lab.Pod) {
	s.t.Helper()
	expect.Must(s.t, s.service.Move(s.t.Context()))
	expect.Eventually(s.t, "a Service to answer "+pod.Name, func(ctx context.Context) error {
		if err := pod.Refresh(ctx); err != nil {
			return err
		}
		return s.service.CheckByName(ctx, pod)
	})
}

// awaitLogs needs a serving certificate from the cluster, since the API server verifies kubelets.
func (s *server) awaitLogs(pod *lab.Pod) {
	s.t.Helper()
	expect.Eventually(s.t, "the log of "+pod.Name, func(ctx context.Context) error {
		logs, err := s.lab.Kubectl(ctx, "logs", pod.Name)
		if err == nil && !strings.Contains(logs, "serving as "+pod.Name) {
			return fmt.Errorf("it is %q", logs)
		}
		return err
	})
}
