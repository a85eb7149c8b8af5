package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/mooring-dev/mooring/test/internal/process"
)

// Program returns the path of a Kubernetes program of this server's version, such as kubectl or kube-proxy.
func (s *Server) Program(name string) string { return s.programs.Path(name) }

// Checkout returns the path of a file in the source tree, given from its root.
func (s *Server) Checkout(path string) string { return filepath.Join(s.programs.Checkout, path) }

// Kubectl runs kubectl as the administrator, and returns its standard output.
func (s *Server) Kubectl(ctx context.Context, args ...string) (string, error) {
	return process.Output(exec.CommandContext(ctx, s.Program("kubectl"),
		append([]string{"--kubeconfig=" + s.Kubeconfig, "--cache-dir=" + s.path("kubectl-cache")}, args...)...))
}

// ProxyMode is a mode of kube-proxy.
type ProxyMode string

// The modes that work in the lab.
const (
	IPTables ProxyMode = "iptables"
	NFTables ProxyMode = "nftables"
)

// ProxyFlags returns the flags that run this version's kube-proxy in a mode.
// They also stop it from changing settings that belong to the whole machine, such as the size of the conntrack table.
func (s *Server) ProxyFlags(mode ProxyMode) []string {
	flags := []string{
		fmt.Sprint("--proxy-mode=", cmp.Or(mode, IPTables)), "--oom-score-adj=0",
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
	}
	if strings.HasPrefix(s.Version, "v1.30.") {
		flags = append(flags, "--feature-gates=NFTablesProxyMode=true")
	}
	return flags
}
