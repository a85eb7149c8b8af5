//go:build linux

package join

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/kube"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/node/internal/record"
)

const requestsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

// getCertificate trades the token for the kubelet's first certificate. The kubelet could do that itself, but it
// would need the token in a file, and would not tell why a request is refused.
func (j joiner) getCertificate(ctx context.Context) error {
	key, request, err := j.signingRequest()
	if err != nil {
		return err
	}
	client := j.API().WithToken(j.Token)
	var certificate []byte
	err = j.run.Await(ctx, "the kubelet's certificate", func() (err error) {
		certificate, err = j.submit(ctx, client, request)
		return err
	})
	if err != nil {
		return err
	}
	if _, err := tls.X509KeyPair(certificate, key); err != nil {
		return fmt.Errorf("the cluster issued a certificate that cannot be used: %w", err)
	}
	// A kubelet that runs with a refused certificate would keep using it.
	if err := j.Record.MarkRestart(host.KubeletUnit); err != nil {
		return err
	}
	// The kubelet rotates its certificate only if the current one is a link to a file beside it.
	dir := path.Dir(host.ClientCert)
	file := path.Join(dir, "kubelet-client-"+time.Now().Format("2006-01-02-15-04-05")+".pem")
	if err := os.MkdirAll(j.Root.Path(dir), 0o755); err != nil {
		return err
	}
	if err := j.Root.Write(file, 0o600, bytes.NewReader(append(certificate, key...))); err != nil {
		return err
	}
	if err := j.Root.Symlink(file, host.ClientCert); err != nil {
		return err
	}
	return j.Record.Clear(record.PendingKey)
}

// signingRequest stores its key before it is used, so that a run that is interrupted can collect the certificate later.
func (j joiner) signingRequest() (keyPEM []byte, request *certificatesv1.CertificateSigningRequest, err error) {
	if keyPEM = []byte(j.Record.Get(record.PendingKey) + "\n"); !j.Record.IsSet(record.PendingKey) {
		if keyPEM, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
			return nil, nil, err
		}
		if err := j.Record.Set(record.PendingKey, string(keyPEM)); err != nil {
			return nil, nil, err
		}
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, nil, err
	}
	subject := pkix.Name{CommonName: "system:node:" + j.Name, Organization: []string{"system:nodes"}}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, key)
	if err != nil {
		return nil, nil, err
	}
	tokenID, _, _ := strings.Cut(j.Token, ".")
	name := join.RequestName(tokenID)
	if j.Settings.Token.Value == "" { // other machines share this token
		public, err := x509.MarshalPKIXPublicKey(key.(crypto.Signer).Public())
		if err != nil {
			return nil, nil, err
		}
		name += fmt.Sprintf("-%.8x", sha256.Sum256(append(public, j.Name...)))
	}
	return keyPEM, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}, nil
}

// submit creates the request unless it exists, and returns its certificate or why there is none yet.
func (j joiner) submit(ctx context.Context, client kube.Client, ours *certificatesv1.CertificateSigningRequest) ([]byte, error) {
	stored, err := kube.Get[certificatesv1.CertificateSigningRequest](ctx, client, requestsPath+"/"+ours.Name)
	if kube.Code(err) == http.StatusNotFound {
		stored, err = ours, kube.Send(ctx, client, http.MethodPost, requestsPath, ours)
	}
	if err != nil {
		return nil, unlessRefused(err)
	}
	if !sameRequester(stored.Spec.Request, ours.Spec.Request) {
		return nil, progress.Permanent(errors.New("this script's token has been used already, and is good for one machine: make a new script"))
	}
	approved := false
	for _, condition := range stored.Status.Conditions {
		if condition.Type == certificatesv1.CertificateDenied || condition.Type == certificatesv1.CertificateFailed {
			return nil, progress.Permanent(fmt.Errorf("the request %s was refused: %s", ours.Name, condition.Message))
		}
		approved = approved || condition.Type == certificatesv1.CertificateApproved
	}
	switch {
	case len(stored.Status.Certificate) > 0:
		return stored.Status.Certificate, nil
	case approved:
		return nil, fmt.Errorf("the request %s is approved, and the control plane has not signed it", ours.Name)
	case j.Settings.Cluster.HasApprover:
		return nil, fmt.Errorf("the coordinator has not approved the request; see 'kubectl describe csr %s'", ours.Name)
	}
	return nil, fmt.Errorf("no coordinator was installed when this script was made, so approve the request yourself: kubectl certificate approve %s", ours.Name)
}

// sameRequester reports whether two requests are for one name and one key. Their signatures differ even then.
func sameRequester(a, b []byte) bool {
	signed := func(text []byte) []byte {
		if block, _ := pem.Decode(text); block != nil {
			if request, err := x509.ParseCertificateRequest(block.Bytes); err == nil {
				return request.RawTBSCertificateRequest
			}
		}
		return nil
	}
	return bytes.Equal(signed(a), signed(b))
}
