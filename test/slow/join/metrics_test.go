package join_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/process"
	"github.com/mooring-dev/mooring/test/lab"
)

// awaitMetrics runs a stock metrics-server, which verifies kubelets, until it has figures for the node and the pod.
func (s *server) awaitMetrics(pod *lab.Pod) {
	s.t.Helper()
	serving, err := s.lab.ServingCert("127.0.0.1")
	expect.Must(s.t, err)
	cert, key, ca := filepath.Join(s.dir, "tls.crt"), filepath.Join(s.dir, "tls.key"), filepath.Join(s.dir, "ca.crt")
	expect.Must(s.t, errors.Join(os.WriteFile(cert, serving.Cert, 0o600), os.WriteFile(key, serving.Key, 0o600), os.WriteFile(ca, s.lab.CA, 0o600)))

	get := func(ctx context.Context, path string) error {
		_, err := s.lab.Kubectl(ctx, "--server=https://127.0.0.1:4443", "get", "--raw", "/apis/metrics.k8s.io/v1beta1/"+path)
		return err
	}
	server := &process.Component{
		Name: "metrics-server", LogPath: filepath.Join(s.dir, "metrics-server.log"),
		Argv: []string{
			pinned.MetricsServer(),
			// How it reaches kubelets is as in its own manifest.
			"--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname", "--kubelet-use-node-status-port", "--metric-resolution=15s",
			// The lab has no aggregation layer, so the test asks it directly.
			"--bind-address=127.0.0.1", "--secure-port=4443", "--tls-cert-file=" + cert, "--tls-private-key-file=" + key,
			"--client-ca-file=" + ca, "--authentication-skip-lookup",
			"--kubeconfig=" + s.lab.Kubeconfig, "--authentication-kubeconfig=" + s.lab.Kubeconfig, "--authorization-kubeconfig=" + s.lab.Kubeconfig,
		},
		Probe: func(ctx context.Context) error {
			return errors.Join(get(ctx, "nodes/"+s.Name), get(ctx, "namespaces/default/pods/"+pod.Name))
		},
	}
	defer server.Stop()
	expect.Must(s.t, server.Start(s.t.Context()))
}
