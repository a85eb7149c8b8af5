package apiserver

import (
	"context"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/mooring-dev/mooring/test/expect"
)

// RunControllers runs these controllers of kube-controller-manager, such as csrsigning, until the test ends.
func (s *Server) RunControllers(t testing.TB, names ...string) {
	t.Helper()
	kubeconfig, err := s.UserKubeconfig("system:kube-controller-manager", "system:masters")
	expect.Must(t, err)
	manager := s.component("kube-controller-manager", s.Program("kube-controller-manager"), "--kubeconfig="+kubeconfig,
		"--controllers="+strings.Join(names, ","), "--leader-elect=false", "--secure-port=0",
		"--cluster-signing-cert-file="+s.path("ca.crt"), "--cluster-signing-key-file="+s.path("ca.key"))
	expect.Must(t, manager.Start(t.Context()))
	t.Cleanup(manager.Kill)
}

// CertificateRequest is a CertificateSigningRequest that a test has made, as a kubelet would.
type CertificateRequest struct {
	Name string

	server *Server
	asker  kubernetes.Interface
	key    []byte
}

// RequestCertificate asks, as a user, for a node's certificate: a serving one for these names and addresses, or with none a client's.
func (s *Server) RequestCertificate(t testing.TB, user *rest.Config, node string, hosts ...string) *CertificateRequest {
	t.Helper()
	r := &CertificateRequest{server: s, asker: kubernetes.NewForConfigOrDie(user)}
	var err error
	r.key, err = keyutil.MakeEllipticPrivateKeyPEM()
	expect.Must(t, err)
	key, err := keyutil.ParsePrivateKeyPEM(r.key)
	expect.Must(t, err)

	csr := &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"}}
	csr.Spec.SignerName, csr.Spec.Usages = certificatesv1.KubeAPIServerClientKubeletSignerName, []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}
	var names []string
	var ips []net.IP
	for _, host := range hosts {
		csr.Spec.SignerName, csr.Spec.Usages[1] = certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth
		if ip := net.ParseIP(host); ip != nil {
			ips = append(ips, ip)
		} else {
			names = append(names, host)
		}
	}
	csr.Spec.Request, err = cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, names, ips)
	expect.Must(t, err)
	// The API server learns of new RBAC through a watch.
	expect.Eventually(t, "the request to be accepted", func(ctx context.Context) error {
		created, err := r.asker.CertificatesV1().CertificateSigningRequests().Create(ctx, csr, metav1.CreateOptions{})
		if err == nil {
			r.Name = created.Name
		}
		return err
	})
	return r
}

// Issued waits until the user who asked can read the certificate, and returns a config that presents it.
func (r *CertificateRequest) Issued(t testing.TB) *rest.Config {
	t.Helper()
	config := r.server.TokenConfig("")
	expect.Eventually(t, "the certificate of "+r.Name, func(ctx context.Context) error {
		csr, err := r.asker.CertificatesV1().CertificateSigningRequests().Get(ctx, r.Name, metav1.GetOptions{})
		if err != nil {
			return err
		} else if len(csr.Status.Certificate) == 0 {
			return fmt.Errorf("its conditions are %v", csr.Status.Conditions)
		}
		config.CertData, config.KeyData = csr.Status.Certificate, r.key
		return nil
	})
	return config
}

// Refused waits for a warning Event about the request, and returns its reason and message, and whether the
// request is denied or still pending. The test fails if it is approved.
func (r *CertificateRequest) Refused(t testing.TB) (reason, message string, denied bool) {
	t.Helper()
	expect.Eventually(t, "a warning about "+r.Name, func(ctx context.Context) error {
		events, err := r.server.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + r.Name})
		if err != nil {
			return err
		}
		conditions := r.Conditions(t)
		if len(conditions) > 0 && conditions[0].Type == certificatesv1.CertificateApproved {
			t.Fatalf("%s is approved: %s", r.Name, conditions[0].Message)
		}
		if len(events.Items) == 0 {
			return fmt.Errorf("there is none, and its conditions are %v", conditions)
		}
		reason, message, denied = events.Items[0].Reason, events.Items[0].Message, len(conditions) > 0
		return nil
	})
	return reason, message, denied
}

// Conditions returns the request's conditions, of which a pending one has none.
func (r *CertificateRequest) Conditions(t testing.TB) []certificatesv1.CertificateSigningRequestCondition {
	t.Helper()
	csr, err := r.server.Client.CertificatesV1().CertificateSigningRequests().Get(t.Context(), r.Name, metav1.GetOptions{})
	expect.Must(t, err)
	return csr.Status.Conditions
}
