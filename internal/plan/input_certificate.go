package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
)

const (
	// CredentialKey is the user extra in which an API server of Kubernetes 1.32 or later names a client's certificate.
	CredentialKey = "authentication.kubernetes.io/credential-id"

	credentialPrefix = "X509SHA256="
	// FingerprintLength keeps 128 bits of the hash, because every fingerprint must fit in one admission policy.
	FingerprintLength = len(credentialPrefix) + 32
)

// Fingerprint names one certificate. It is the start of the value that the API server gives CredentialKey.
type Fingerprint string

// Certificate is a kubelet's client certificate, whether it has been issued or only asked for.
type Certificate struct {
	// Request and UID are those of its CertificateSigningRequest.
	Request string
	UID     types.UID
	Node    string
	Pending bool

	// Renewal is set if the kubelet asks for itself. Renews is the certificate that it presented, if the API server says.
	Renewal bool
	Renews  Fingerprint

	// These fields are zero until it is issued.
	Fingerprint     Fingerprint
	Issued, Expires time.Time
}

// CertificateFrom reads a request for a kubelet's client certificate, whoever made it. It returns nil for an invalid one.
func CertificateFrom(csr *certificatesv1.CertificateSigningRequest) *Certificate {
	r, parsed := requestFrom(csr, certificatesv1.UsageClientAuth)
	if parsed == nil || len(parsed.DNSNames)+len(parsed.IPAddresses) > 0 {
		return nil
	}
	c := &Certificate{
		Request: csr.Name, UID: csr.UID, Node: r.Node, Pending: len(csr.Status.Conditions) == 0,
		Renewal: csr.Spec.Username == NodeUser(r.Node),
	}
	if ids := csr.Spec.Extra[CredentialKey]; c.Renewal && len(ids) == 1 && strings.HasPrefix(ids[0], credentialPrefix) {
		c.Renews = fingerprint(ids[0])
	}
	if chain, err := cert.ParseCertsPEM(csr.Status.Certificate); err == nil {
		sum := sha256.Sum256(chain[0].Raw)
		c.Fingerprint = fingerprint(credentialPrefix + hex.EncodeToString(sum[:]))
		c.Issued, c.Expires = chain[0].NotBefore, chain[0].NotAfter
	}
	return c
}

func fingerprint(credential string) Fingerprint {
	return Fingerprint(credential[:min(len(credential), FingerprintLength)])
}

// NodeUser returns the user name of a node's kubelet.
func NodeUser(node string) string { return nodeUserPrefix + node }
