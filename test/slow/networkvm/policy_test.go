package networkvm_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const (
	enginePath = "/opt/engine"
	engine     = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: engine, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: engine}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: engine, namespace: kube-system}]
---
apiVersion: v1
kind: Pod
metadata: {name: engine, namespace: kube-system}
spec:
  nodeName: guarded
  serviceAccountName: engine
  hostNetwork: true
  containers:
    - name: engine
      image: ` + lab.PauseImage + `
      command: [/engine, --hostname-override=guarded, --disable-nri]
      securityContext: {privileged: true}
      volumeMounts: [{name: program, mountPath: /engine}]
  volumes: [{name: program, hostPath: {path: ` + enginePath + `}}]
`
)

// kube-network-policies needs nftables' queue, which the lab's kernel may lack. So the virtual machine stands for the
// provider's node that enforces policies: its pods are in the provider's range, on a routed CNI.
func TestNetworkPolicies(t *testing.T) {
	l, ctx := lab.Shared(t), t.Context()
	sitetest.Create(t, l.APIServer, "guarded", "{nodeCIDRs: [10.61.0.0/24]}")
	sitetest.Create(t, l.APIServer, "shop", "{nodeCIDRs: ["+lab.LANSubnet+"], podNetwork: {enabled: true}}")
	shop := l.NewNode(t, lab.NodeOptions{Name: "shop", LAN: l.NewLAN(t, "shop")})
	vm := joinVM(t, l, lab.VMOptions{Name: "guarded", Subnet: "10.61.0.0/24"}, "guarded")
	program, err := os.ReadFile(pinned.PolicyEngine())
	expect.Must(t, errors.Join(err, vm.InstallCNI(ctx), vm.WriteFile(ctx, enginePath, string(program))))
	_, err = vm.Run(ctx, "chmod", "+x", enginePath)
	expect.Must(t, errors.Join(err, l.Apply(ctx, engine)))
	expect.Within(t, "the node to be Ready", recoveryLimit, vm.Ready)

	var errs [4]error
	var ledger, clerk, till, kiosk *lab.Pod
	ledger, errs[0] = vm.RunPod(ctx, "ledger")
	clerk, errs[1] = provider.RunPod(ctx, "clerk")
	till, errs[2] = shop.RunPod(ctx, "cash-till")
	kiosk, errs[3] = shop.RunPod(ctx, "kiosk")
	expect.Must(t, errors.Join(errs[:]...))

	admit := func(to *lab.Pod, peer string) {
		t.Helper()
		expect.Must(t, l.Apply(ctx, fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %[1]s, namespace: default},
			spec: {podSelector: {matchLabels: {app: %[1]s}}, ingress: [{from: [%s]}]}}`, to.Name, peer)))
	}
	const tries = 5
	expectAccess := func(to *lab.Pod, want map[*lab.Pod]bool) {
		t.Helper()
		check := func(ctx context.Context) error {
			for from, admitted := range want {
				_, err := from.Fetch(ctx, to.URL())
				// A policy drops every try, where the emulated engine is only now and then slower than a fetch allows.
				for try := 1; admitted && err != nil && try < tries; try++ {
					_, err = from.Fetch(ctx, to.URL())
				}
				if admitted != (err == nil) {
					return fmt.Errorf("%s to %s: want admitted=%t, got the error %w", from.Name, to.Name, admitted, err)
				}
			}
			return nil
		}
		expect.Within(t, "the policy for "+to.Name, recoveryLimit, check)
		expect.Consistently(t, "the policy for "+to.Name, 5*time.Second, check)
	}
	expectAccess(ledger, map[*lab.Pod]bool{clerk: true, till: true, kiosk: true})

	// A podSelector admits a provider's pod, and refuses an outside pod that it matches.
	admit(ledger, "{podSelector: {matchExpressions: [{key: app, operator: In, values: [clerk, cash-till]}]}}")
	expectAccess(ledger, map[*lab.Pod]bool{clerk: true, till: false, kiosk: false})

	admit(ledger, fmt.Sprintf("{namespaceSelector: {}, podSelector: {matchLabels: {%s: %s}}}", api.LabelAppName, api.HubName))
	expectAccess(ledger, map[*lab.Pod]bool{clerk: false, till: true, kiosk: true})

	// Nothing enforces a policy for a pod on an outside node.
	admit(till, "{podSelector: {matchLabels: {app: nobody}}}")
	expectAccess(till, map[*lab.Pod]bool{clerk: true, kiosk: true})

	// This is the only virtual machine with a CNI of its own.
	expectSmallProbe(t, vm)
}
