package agent_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

func TestAnAgentWithOldFactsIsUnready(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		f := newFixture(t)
		hosttest.Front(t, f.Server)
		programs := t.TempDir()
		t.Setenv("PATH", programs+":"+os.Getenv("PATH"))
		f.kubeconfig, f.patience = hosttest.BehindFront(t, f.Server, f.kubeconfig), 1500*time.Millisecond
		f.publishState()
		f.startAgent()
		f.awaitReady()

		t.Log("Its connection goes silent, while it has nothing to write.")
		f.awaitCause("default/kubernetes", api.CauseNoRoute)
		hosttest.Shell(t, "iptables-nft -A INPUT -p tcp --dport "+hosttest.FrontPort+" -j DROP")
		f.awaitReadyz(http.StatusServiceUnavailable, "the API server is out of reach")
		hosttest.Shell(t, "iptables-nft -F")
		f.awaitReady()

		t.Log("An inspection hangs.")
		hung := hosttest.Write(t, hostfs.Root(programs), "iptables-legacy-save", "#!/bin/sh\nwhile [ -e \"$0\" ]; do sleep 0.1; done\n")
		expect.Must(t, os.Chmod(hung, 0o700))
		hosttest.Shell(t, "iptables-legacy -t nat -N OTHER")
		f.awaitReadyz(http.StatusServiceUnavailable, "stopped inspecting")
		expect.Must(t, os.Remove(hung))
		f.awaitReady()

		t.Log("Its checks wait for a Service that it may no longer read.")
		expect.Must(t, f.Client.RbacV1().ClusterRoleBindings().Delete(t.Context(), api.AgentName, metav1.DeleteOptions{}))
		expect.Eventually(t, "its role to be gone", func(ctx context.Context) error {
			if _, err := f.Kubectl(ctx, "auth", "can-i", "list", "services", "--as="+agentUser); err == nil {
				return errors.New("it may still list Services")
			}
			return nil
		})
		f.publishState(state.Service{Namespace: "default", Name: "web"})
		f.awaitReadyz(http.StatusServiceUnavailable, "stopped checking")

		t.Log("Its writes are refused.")
		hosttest.Write(t, f.root, "etc/mooring/labels.d/rack", "example.com/rack=r7\n")
		f.awaitReadyz(http.StatusServiceUnavailable, "the facts are not on the Node")
	})
}
