package hosttest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

const (
	// NodeName is the Node of a Cluster.
	NodeName = "n1"
	// Node is its manifest. Without an address, kube-proxy waits half a minute for one.
	Node = "apiVersion: v1\nkind: Node\nmetadata: {name: " + NodeName + "}\nstatus: {addresses: [{type: InternalIP, address: 192.0.2.1}]}"
	// Revision is that of a managed KubeProxy.
	Revision = "factory.1a2b3c4d5e"
)

// Cluster starts an API server with these extra flags in the namespace, with a Node and a dual-stack Service.
func Cluster(t *testing.T, flags ...string) *apiserver.Server {
	t.Helper()
	requireNamespace(t)
	server := apiserver.New(t, apiserver.Options{Flags: flags})
	expect.Must(t, server.Apply(t.Context(), Node+`
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: default}
spec: {type: NodePort, ipFamilyPolicy: PreferDualStack, ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, namespace: default, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [192.0.2.7]}]
`))
	return server
}

// KubeProxy says how to run the real kube-proxy.
type KubeProxy struct {
	facts.Dataplane
	// Managed gives it the ports and the kubeconfig path of the managed proxy.
	Managed bool
	// Kubeconfig defaults to an administrator's.
	Kubeconfig string
	Flags      []string
	// Broken names one of its programs, such as iptables-restore, that always fails.
	Broken string
	// Programs is the folder for the links to its programs, for a test that breaks one later.
	Programs string
}

// Start runs it until stop is called, or the test ends.
func (p KubeProxy) Start(t *testing.T, server *apiserver.Server) (stop func()) {
	t.Helper()
	requireNamespace(t)
	dir := cmp.Or(p.Programs, t.TempDir())
	for _, command := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			program := command + "-" + string(cmp.Or(p.Backend, facts.BackendNFT)) + suffix
			if command+suffix == p.Broken {
				program = "false"
			}
			target, err := exec.LookPath(program)
			expect.Must(t, err)
			expect.Must(t, os.Symlink(target, filepath.Join(dir, command+suffix)))
		}
	}
	kubeconfig := cmp.Or(p.Kubeconfig, server.Kubeconfig)
	args := append(server.ProxyFlags(apiserver.ProxyMode(p.Mode)), "--hostname-override="+NodeName)
	if p.Managed {
		content, err := os.ReadFile(kubeconfig)
		expect.Must(t, err)
		kubeconfig = Write(t, hostfs.Root(dir), api.RevisionDir+Revision+"/kubeconfig", string(content))
		args = append(args,
			fmt.Sprintf("--metrics-bind-address=127.0.0.1:%d", api.ManagedMetricsPort),
			fmt.Sprintf("--healthz-bind-address=127.0.0.1:%d", api.ManagedHealthPort))
	}

	log, err := os.Create(filepath.Join(dir, "log"))
	expect.Must(t, err)
	cmd := exec.Command(server.Program("kube-proxy"), append(append(args, "--kubeconfig="+kubeconfig), p.Flags...)...)
	cmd.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	expect.Must(t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // with any iptables that it is running
		_ = cmd.Wait()
		_ = log.Close()
	})
	t.Cleanup(func() {
		stop()
		if out, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("kube-proxy %v:\n%s", args, out)
		}
	})
	return stop
}
