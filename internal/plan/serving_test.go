package plan_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/util/cert"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/test/expect"
)

// These are the cases that a current API server cannot stage. The others are tested with real requests, in package coordinator.
func TestPlanServing(t *testing.T) {
	w := newWorld(t)
	node := plan.NodeFrom(w.node("n.lb.example", set{api.LabelJoined: "true"}))
	_, key, err := ed25519.GenerateKey(nil)
	expect.Must(t, err)
	for name, test := range map[string]struct {
		subject, organization, apiName string
		want                           api.CertificateReason
	}{
		"its own":        {node.Name, "system:nodes", "api.example", api.ServingApproved},
		"another node's": {"inside", "system:nodes", "api.example", api.InvalidRequest},
		"another group":  {node.Name, "system:masters", "api.example", api.InvalidRequest},
		"a name that only the API server's certificate has": {node.Name, "system:nodes", "*.lb.example", api.NameNotOwn},
	} {
		csr := &certificatesv1.CertificateSigningRequest{Spec: certificatesv1.CertificateSigningRequestSpec{
			Username: "system:node:" + node.Name, Groups: []string{"system:nodes"}, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageServerAuth},
		}}
		csr.Spec.Request, err = cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + test.subject, Organization: []string{test.organization}}, []string{node.Name}, nil)
		expect.Must(t, err)
		got := plan.Resolve(w.Cluster).PlanServing(plan.ServingInput{
			Request: plan.ServingRequestFrom(csr), Node: node, Others: &plan.OtherOwners{APICertificate: &x509.Certificate{DNSNames: []string{test.apiName}}},
		})
		if got.Reason != test.want || (got.Verdict == plan.VerdictApprove) != (test.want == api.ServingApproved) {
			t.Errorf("%s: got %+v, want %s", name, got, test.want)
		}
	}
}
