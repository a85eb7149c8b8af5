package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

// asProgram makes this test binary stand in for the program, which sets process-wide state.
const asProgram = "COORDINATOR_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func program(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	return cmd
}

func TestRolesettersEnvironment(t *testing.T) {
	server := apiserver.New(t, apiserver.Options{NoAudit: true})
	expect.Must(t, server.ApplyFile(t.Context(), "manifests/install.yaml"))
	expect.Must(t, server.Apply(t.Context(), `{apiVersion: v1, kind: Node, metadata: {name: one, labels: {nodeGroup: gpu, node-role.kubernetes.io/old: ""}}}`))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	expect.Must(t, err)
	expect.Must(t, free.Close())
	t.Setenv("SERVER_PORT", "9090")
	t.Setenv("ROLE_LABEL", "nodeGroup")
	t.Setenv("ROLE_LABEL_REPLACE", "YES")
	t.Setenv("LOG_LEVEL", "ERROR")
	if listen := command().Flag("listen").DefValue; listen != ":9090" {
		t.Errorf("by default it listens on %s", listen)
	}

	var log strings.Builder
	cmd := program(t, "--kubeconfig", server.Kubeconfig, "--listen", free.Addr().String())
	cmd.Stderr = &log
	expect.Must(t, cmd.Start())

	expect.Eventually(t, "the role to be replaced, and counted", func(ctx context.Context) error {
		node, err := server.Client.CoreV1().Nodes().Get(ctx, "one", metav1.GetOptions{})
		if err != nil || !maps.Equal(node.Labels, map[string]string{"nodeGroup": "gpu", api.RolePrefix + "gpu": ""}) {
			return fmt.Errorf("the labels are %v, error %w", node.Labels, err)
		}
		resp, err := http.Get("http://" + free.Addr().String() + "/metrics")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if metrics, err := io.ReadAll(resp.Body); !strings.Contains(string(metrics), `node_role_patch_success_total{role="gpu"} 1`) {
			return fmt.Errorf("the metrics lack it, error %w", err)
		}
		return nil
	})
	expect.Must(t, cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err != nil || strings.Contains(log.String(), `"INFO"`) {
		t.Errorf("it ended with the error %v, and logged:\n%s", err, &log)
	}
}

func TestBadSettingsNameTheRemedy(t *testing.T) {
	for _, tc := range []struct{ variable, value, flag, want string }{
		{"SERVER_PORT", "70000", "--workers=1", "choose another --listen or SERVER_PORT"},
		{"LOG_LEVEL", "loud", "--listen=127.0.0.1:0", "use debug, info, warn or error"},
		{"ROLE_LABEL", "node group", "--listen=127.0.0.1:0", "ROLE_LABEL): \"node group\" is not a label key"},
	} {
		t.Run(tc.variable, func(t *testing.T) {
			t.Setenv(tc.variable, tc.value)
			if said, err := program(t, tc.flag).CombinedOutput(); err == nil || !strings.Contains(string(said), tc.want) {
				t.Errorf("got the error %v, and %q; want one with %q", err, said, tc.want)
			}
		})
	}
}
