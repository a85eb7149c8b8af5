package access_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/bootstrap/internal/access"
	"github.com/mooring-dev/mooring/coordinator"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

// objects hold a Site for each token's machines, and the bindings with which some clusters, and the last release, approve every request.
const objects = `
{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: shop}, spec: {nodeCIDRs: [10.1.0.0/16], apiServer: "https://api.invalid"}}
---
{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: bank}, spec: {priority: 1, nodeSelector: {matchLabels: {where: bank}}, apiServer: "https://api.invalid"}}
---
{apiVersion: v1, kind: Node, metadata: {name: inside}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: approve-every-token}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:certificates.k8s.io:certificatesigningrequests:nodeclient"}
subjects: [{kind: Group, name: "system:bootstrappers"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: mooring-bootstrap-approve}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:certificates.k8s.io:certificatesigningrequests:nodeclient"}
subjects: [{kind: Group, name: "system:bootstrappers:mooring"}]
`

type set = map[string]string

// cluster has Mooring installed, and Kubernetes' own approver, signer and garbage collector.
type cluster struct{ *apiserver.Server }

// lead runs a coordinator until stop is called, or the test ends.
func (c cluster) lead(t *testing.T) (stop func()) {
	config, err := c.ServiceAccountConfig(t.Context(), api.DefaultNamespace, api.CoordinatorName)
	expect.Must(t, err)
	kubeconfig, err := c.WriteKubeconfig(config)
	expect.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		done <- coordinator.Run(ctx, coordinator.Options{
			Kubeconfig: kubeconfig, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
			Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported },
		})
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		expect.Must(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

func (c cluster) token(t *testing.T, site string, oneMachine bool) (access.Token, *rest.Config) {
	t.Helper()
	token, err := access.NewToken()
	expect.Must(t, err)
	expect.Must(t, token.Grant(t.Context(), c.Client, access.Terms{Site: site, OneMachine: oneMachine, Expires: time.Now().Add(time.Hour)}, c.Config))
	return token, c.TokenConfig(string(token))
}

func (c cluster) kubectl(t *testing.T, args ...string) {
	t.Helper()
	_, err := c.Kubectl(t.Context(), args...)
	expect.Must(t, err)
}

func (c cluster) awaitGone(t *testing.T, args ...string) {
	t.Helper()
	expect.Eventually(t, fmt.Sprint(args, " to go"), func(ctx context.Context) error {
		found, err := c.Kubectl(ctx, append([]string{"get", "--ignore-not-found", "--output=name"}, args...)...)
		if found != "" {
			return errors.New(found)
		}
		return err
	})
}

// awaitSite waits until a node is in the Site, and is marked and recorded as one that joined.
func (c cluster) awaitSite(t *testing.T, name, site string) (node *corev1.Node) {
	t.Helper()
	expect.Eventually(t, name+" to be in Site "+site, func(ctx context.Context) (err error) {
		node, err = c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && (node.Labels[api.LabelSite] != site || node.Labels[api.LabelOutside] != site) {
			return fmt.Errorf("it has %v", node.Labels)
		} else if err != nil {
			return err
		}
		binding, err := c.Client.RbacV1().RoleBindings(api.DefaultNamespace).Get(ctx, plan.JoinName(name), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if record := plan.JoinFrom(binding); record.Site != site || !record.Registered || node.Labels[api.LabelJoined] != "true" {
			return fmt.Errorf("it has %v, and the record %+v", node.Labels, record)
		}
		return nil
	})
	return node
}

func register(t *testing.T, kubelet *rest.Config, name string, labels set) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.1.0.5"}}
	_, err := kubernetes.NewForConfigOrDie(kubelet).CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	return err
}

func expectRefusal(t *testing.T, request *apiserver.CertificateRequest, want api.CertificateReason, wantDenied bool, remedy string) {
	t.Helper()
	if reason, message, denied := request.Refused(t); reason != string(want) || denied != wantDenied || !strings.Contains(message, remedy) {
		t.Errorf("got %s, denied=%t: %s\nwant %s, denied=%t, with %q", reason, denied, message, want, wantDenied, remedy)
	}
}

func expectForbidden(t *testing.T, err error, text string) {
	t.Helper()
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a refusal with %q", err, text)
	}
}

// awaitApprovalPolicy waits until the API server has loaded the policy that stops the cluster's own approver.
func (c cluster) awaitApprovalPolicy(t *testing.T) {
	t.Helper()
	as, err := c.UserConfig("system:bootstrap:loaded", "system:masters", api.GroupTokens)
	expect.Must(t, err)
	requests := c.Client.CertificatesV1().CertificateSigningRequests()
	csr, err := requests.Get(t.Context(), c.RequestCertificate(t, as, "loaded").Name, metav1.GetOptions{})
	expect.Must(t, err)
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "AutoApproved"}}
	expect.Eventually(t, "the policy mooring-approval", func(ctx context.Context) error {
		if _, err := requests.UpdateApproval(ctx, csr.Name, csr, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}}); !apierrors.IsForbidden(err) {
			return fmt.Errorf("the approval got %w", err)
		}
		return nil
	})
	expect.Must(t, requests.Delete(t.Context(), csr.Name, metav1.DeleteOptions{}))
}

func TestJoining(t *testing.T) {
	c := cluster{apiserver.New(t, apiserver.Options{})}
	expect.Must(t, c.ApplyFile(t.Context(), "manifests/install.yaml"))
	expect.Must(t, c.Apply(t.Context(), objects))
	c.awaitApprovalPolicy(t)
	c.RunControllers(t, "csrsigning", "csrapproving", "garbagecollector")
	joined := set{api.LabelJoined: "true", api.LabelJoinedSite: "shop"}

	t.Run("a token may delete its own Secret if it is for one machine, and the blanket binding goes", func(t *testing.T) {
		one, asOne := c.token(t, "shop", true)
		many, asMany := c.token(t, "shop", false)
		c.awaitGone(t, "clusterrolebinding", "mooring-bootstrap-approve")
		remove := func(ctx context.Context, as *rest.Config, token access.Token) error {
			return kubernetes.NewForConfigOrDie(as).CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, token.SecretName(), metav1.DeleteOptions{})
		}
		expectForbidden(t, remove(t.Context(), asMany, many), "cannot delete")
		expectForbidden(t, remove(t.Context(), asOne, many), "cannot delete")
		expect.Eventually(t, "the token to delete itself", func(ctx context.Context) error { return remove(ctx, asOne, one) })
		c.awaitGone(t, "--namespace=kube-system", "role,rolebinding", "mooring-token-"+one.ID())
	})

	t.Run("a join that is approved before a coordinator runs is recorded, and ends its token", func(t *testing.T) {
		token, as := c.token(t, "shop", true)
		request := c.RequestCertificate(t, as, "early")
		c.kubectl(t, "certificate", "approve", request.Name)
		kubelet := request.Issued(t)
		expect.Must(t, register(t, kubelet, "early", nil))
		c.lead(t)
		c.awaitSite(t, "early", "shop")
		c.awaitGone(t, "--namespace=kube-system", "secret", token.SecretName())
		if got := request.Conditions(t)[0].Reason; got != "KubectlApprove" {
			t.Errorf("it was approved as %s", got)
		}
	})

	t.Run("a script's token yields one certificate, across a failover and with its request gone", func(t *testing.T) {
		stop := c.lead(t)
		token, as := c.token(t, "shop", true)
		request := c.RequestCertificate(t, as, "till-1")
		kubelet := request.Issued(t)
		stop()
		c.kubectl(t, "delete", "csr", request.Name)
		c.lead(t)
		for _, name := range []string{"till-2", "till-1"} {
			expectRefusal(t, c.RequestCertificate(t, as, name), api.TokenUsed, true, "--format token")
		}
		expect.Must(t, register(t, kubelet, "till-1", joined))
		c.awaitGone(t, "--namespace=kube-system", "secret", token.SecretName())
	})

	t.Run("of requests that wait together, a script's token gets one", func(t *testing.T) {
		_, as := c.token(t, "shop", true)
		var requests []*apiserver.CertificateRequest
		for i := range 8 {
			requests = append(requests, c.RequestCertificate(t, as, fmt.Sprint("clone-", i)))
		}
		c.lead(t)
		reasons := map[string]int{}
		for _, request := range requests {
			expect.Eventually(t, "an answer", func(context.Context) error {
				conditions := request.Conditions(t)
				if len(conditions) == 0 {
					return errors.New("it is pending")
				}
				reasons[conditions[0].Reason]++
				return nil
			})
		}
		if reasons[string(api.JoinApproved)] != 1 || reasons[string(api.TokenUsed)] != 7 {
			t.Errorf("the answers are %v", reasons)
		}
	})

	t.Run("a retired machine is refused, also once another has its name", c.testRetiring)

	c.lead(t)
	_, shared := c.token(t, "shop", false)

	t.Run("a token for many machines gives each name once", func(t *testing.T) {
		first := c.RequestCertificate(t, shared, "vm-1").Issued(t)
		c.RequestCertificate(t, shared, "vm-2").Issued(t)
		expectRefusal(t, c.RequestCertificate(t, shared, "vm-1"), api.NameJustGiven, true, "another name")

		// The name of a machine that has come and gone is free at once.
		expect.Must(t, register(t, first, "vm-1", joined))
		c.awaitSite(t, "vm-1", "shop")
		c.kubectl(t, "delete", "node", "vm-1")
		c.RequestCertificate(t, shared, "vm-1").Issued(t)
	})

	t.Run("a Node that exists is left to the operator", func(t *testing.T) {
		mark := c.Mark()
		request := c.RequestCertificate(t, shared, "inside")
		expect.Eventually(t, "the cluster's own approver to try", func(ctx context.Context) error {
			requests, err := c.RequestsSince(ctx, mark)
			if len(requests.By("system:kube-controller-manager").Writes().Where(func(r apiserver.Request) bool { return r.Name == request.Name })) == 0 {
				return errors.Join(err, errors.New("it has not"))
			}
			return err
		})
		expectRefusal(t, request, api.NodeExists, false, "kubectl certificate approve "+request.Name)
		c.kubectl(t, "certificate", "approve", request.Name)
		request.Issued(t)
		c.awaitSite(t, "inside", "shop")
	})

	t.Run("the Site must exist, and the name be a node's", func(t *testing.T) {
		_, as := c.token(t, "gone", false)
		expectRefusal(t, c.RequestCertificate(t, as, "stray"), api.UnknownSite, true, "Apply the Site")
		expectRefusal(t, c.RequestCertificate(t, shared, "Not a name"), api.InvalidRequest, true, "common name")
	})

	t.Run("no certificate comes before its record", func(t *testing.T) {
		lift := c.Webhook(t, apiserver.Rule{Resources: []string{"rolebindings"}}, func(context.Context, admissionv1.AdmissionRequest) apiserver.Verdict {
			return apiserver.Verdict{Refusal: "no bindings here"}
		})
		request := c.RequestCertificate(t, shared, "unrecorded")
		expectRefusal(t, request, api.RecordRefused, false, "no bindings here")
		lift()
		request.Issued(t)
	})

	t.Run("a token of the last release gets nothing", func(t *testing.T) {
		old, err := c.UserConfig("system:bootstrap:abcdef", "system:bootstrappers", api.GroupTokens)
		expect.Must(t, err)
		c.kubectl(t, "create", "clusterrolebinding", "old", "--clusterrole=system:node-bootstrapper", "--group="+api.GroupTokens)
		expectRefusal(t, c.RequestCertificate(t, old, "old"), api.UnknownSite, true, "Make a new one")
	})

	t.Run("a joined machine can neither pass for an inside one nor choose its Site", func(t *testing.T) {
		kubelet := c.RequestCertificate(t, shared, "stolen").Issued(t)
		nodes := kubernetes.NewForConfigOrDie(kubelet).CoreV1().Nodes()
		// The second round is after its Node and its request have gone.
		for range 2 {
			expectForbidden(t, register(t, kubelet, "stolen", set{"kubernetes.azure.com/cluster": "aks"}), "must register with the label")
			expectForbidden(t, register(t, kubelet, "stolen", set{api.LabelJoined: "true", api.LabelOutside: "bank"}), "is the coordinator's")
			expectForbidden(t, register(t, kubelet, "stolen", set{api.LabelJoined: "true", api.LabelRunCoordinator: "true"}), api.LabelRunCoordinator)
			expect.Must(t, register(t, kubelet, "stolen", set{api.LabelJoined: "true", api.LabelJoinedSite: "bank", "where": "bank"}))
			if node := c.awaitSite(t, "stolen", "shop"); !strings.Contains(node.Annotations[api.AnnotationLabelWarnings], api.LabelOutside+"=bank") {
				t.Errorf("its warnings are %s", node.Annotations[api.AnnotationLabelWarnings])
			}
			for key, refusal := range (set{api.LabelJoined: "when it registers", api.LabelOutside: "is the coordinator's", "where": "that a Site selects on"}) {
				_, err := nodes.Patch(t.Context(), "stolen", types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, key), metav1.PatchOptions{}, "status")
				expectForbidden(t, err, refusal)
			}
			c.kubectl(t, "delete", "node/stolen")
			c.kubectl(t, "delete", "csr", "--all")
		}

		// The operator's approval moves it, and outlasts its Node.
		expect.Must(t, register(t, kubelet, "stolen", set{api.LabelJoined: "true", "where": "bank"}))
		c.kubectl(t, "label", "node", "stolen", "--overwrite", api.LabelOutside+"=bank")
		c.awaitSite(t, "stolen", "bank")
		c.kubectl(t, "delete", "node/stolen")
		expect.Must(t, register(t, kubelet, "stolen", joined))
		c.awaitSite(t, "stolen", "bank")
	})

	t.Run("other kubelets register, and other tokens are approved, as before", func(t *testing.T) {
		theirs, err := c.UserConfig("system:bootstrap:theirs", "system:bootstrappers")
		expect.Must(t, err)
		c.kubectl(t, "create", "clusterrolebinding", "theirs", "--clusterrole=system:node-bootstrapper", "--user=system:bootstrap:theirs")
		expect.Must(t, register(t, c.RequestCertificate(t, theirs, "aks-1").Issued(t), "aks-1", nil))

		// Where the authorizer allows everything, it must not make every kubelet look like one that joined.
		almighty, err := c.UserConfig("system:node:aks-2", "system:nodes", "system:masters")
		expect.Must(t, err)
		expect.Must(t, register(t, almighty, "aks-2", nil))
	})
}
