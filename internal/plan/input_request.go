package plan

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/mooring-dev/mooring/api"
)

const (
	nodeUserPrefix = "system:node:"
	nodesGroup     = "system:nodes"

	// maxSubjectNames bounds the names and addresses of one serving certificate.
	maxSubjectNames = 16
)

// Request is the part of a CertificateSigningRequest that the plan reads.
type Request struct {
	Name    string
	UID     types.UID
	Created time.Time
	// Node is the node that the certificate is for.
	Node string
	// Invalid says why this is no kubelet's certificate, or is empty.
	Invalid string

	// Token is the ID of the join token that asks, and Key is a hash of the machine's public key.
	Token, Key string
	Terms      api.TokenTerms
	// Approved is zero while a request to join is pending. ApprovedAs is the reason that its approver gave.
	Approved   time.Time
	ApprovedAs string

	// DNSNames and IPs are those of a serving certificate.
	DNSNames []string
	IPs      []netip.Addr
}

// JoinRequestFrom reads a request for a kubelet's client certificate. It returns nil
// unless one of Mooring's tokens made it, and it is pending or approved.
func JoinRequestFrom(csr *certificatesv1.CertificateSigningRequest) *Request {
	terms, isOurs := api.TermsOf(csr.Spec.Groups)
	token, isToken := strings.CutPrefix(csr.Spec.Username, bootstrapapi.BootstrapUserPrefix)
	if !isOurs || !isToken {
		return nil
	}
	r, parsed := requestFrom(csr, certificatesv1.UsageClientAuth)
	r.Token, r.Terms = token, terms
	for _, c := range csr.Status.Conditions {
		switch c.Type {
		case certificatesv1.CertificateDenied, certificatesv1.CertificateFailed:
			return nil
		case certificatesv1.CertificateApproved:
			r.Approved, r.ApprovedAs = c.LastTransitionTime.Time, c.Reason
		}
	}
	if parsed != nil {
		sum := sha256.Sum256(parsed.RawSubjectPublicKeyInfo)
		r.Key = hex.EncodeToString(sum[:])
		if len(parsed.DNSNames)+len(parsed.IPAddresses) > 0 {
			r.Invalid = "it has subject alternative names"
		}
	}
	return r
}

// ServingRequestFrom reads a request for a kubelet's serving certificate. It returns nil unless a kubelet made it, and it is pending.
func ServingRequestFrom(csr *certificatesv1.CertificateSigningRequest) *Request {
	asker, isNode := strings.CutPrefix(csr.Spec.Username, nodeUserPrefix)
	if !isNode || !slices.Contains(csr.Spec.Groups, nodesGroup) || len(csr.Status.Conditions) > 0 {
		return nil
	}
	r, parsed := requestFrom(csr, certificatesv1.UsageServerAuth)
	if parsed == nil {
		r.Node = asker
		return r
	}
	switch count := len(parsed.DNSNames) + len(parsed.IPAddresses); {
	case r.Node != asker:
		r.Node, r.Invalid = asker, "it is for another node, "+r.Node
	case count == 0 || count > maxSubjectNames:
		r.Invalid = fmt.Sprintf("it has %d names and addresses, and may have 1 to %d", count, maxSubjectNames)
	default:
		r.DNSNames = parsed.DNSNames
		for _, ip := range parsed.IPAddresses {
			address, _ := netip.AddrFromSlice(ip) // the parser has checked the length
			r.IPs = append(r.IPs, address.Unmap())
		}
	}
	return r
}

// requestFrom reads what both kinds of request share. The second result is nil if the request is invalid.
func requestFrom(csr *certificatesv1.CertificateSigningRequest, purpose certificatesv1.KeyUsage) (*Request, *x509.CertificateRequest) {
	r := &Request{Name: csr.Name, UID: csr.UID, Created: csr.CreationTimestamp.Time}
	parsed, err := parseKubeletRequest(csr.Spec, purpose)
	if err != nil {
		r.Invalid = printable(err.Error())
		return r, nil
	}
	r.Node = strings.TrimPrefix(parsed.Subject.CommonName, nodeUserPrefix)
	return r, parsed
}

// parseKubeletRequest repeats the checks of Kubernetes' own signer, because a cluster may have another.
func parseKubeletRequest(spec certificatesv1.CertificateSigningRequestSpec, purpose certificatesv1.KeyUsage) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(spec.Request)
	if block == nil {
		return nil, errors.New("it is not in PEM")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	name, isNode := strings.CutPrefix(parsed.Subject.CommonName, nodeUserPrefix)
	isOther := func(usage certificatesv1.KeyUsage) bool {
		return usage != purpose && usage != certificatesv1.UsageDigitalSignature && usage != certificatesv1.UsageKeyEncipherment
	}
	switch {
	case !isNode || len(validation.IsDNS1123Subdomain(name)) > 0:
		return nil, fmt.Errorf("its common name is %.80q, and not %sNAME", parsed.Subject.CommonName, nodeUserPrefix)
	case !slices.Equal(parsed.Subject.Organization, []string{nodesGroup}):
		return nil, errors.New("its organization is not " + nodesGroup + " alone")
	case len(parsed.EmailAddresses)+len(parsed.URIs) > 0:
		return nil, errors.New("it names a URI or an email address")
	case !slices.Contains(spec.Usages, purpose) || slices.ContainsFunc(spec.Usages, isOther):
		return nil, fmt.Errorf("its usages are not those of %s", purpose)
	}
	return parsed, nil
}
