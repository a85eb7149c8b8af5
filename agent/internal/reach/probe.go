package reach

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/mooring-dev/mooring/internal/probe"
)

const (
	// probeTimeout leaves time to retransmit a lost first packet, even over a satellite link.
	probeTimeout = 3 * time.Second
	dnsResend    = time.Second
	apiName      = "kubernetes.default.svc"
)

var errNotDNS = errors.New("not the answer to our query")

// try probes the Target's ClusterIP, or one of its endpoints, on a new connection.
func (t Target) try(ctx context.Context, address netip.AddrPort, clusterCA *x509.CertPool) probe.Outcome {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	network := "tcp"
	if t.protocol == dnsUDP {
		network = "udp"
	}
	conn, outcome := probe.Dial(ctx, network, address)
	if outcome.Failed() {
		return outcome
	}
	defer conn.Close()
	var err error
	switch t.protocol {
	case apiTLS:
		secured := tls.Client(conn, &tls.Config{RootCAs: clusterCA, ServerName: apiName, MinVersion: tls.VersionTLS12})
		defer secured.Close()
		err = secured.HandshakeContext(ctx)
	case dnsUDP:
		err = queryDNS(ctx, conn, t.address.Addr())
	case plainTCP, echoTCP:
	}
	return classify(err)
}

func classify(err error) probe.Outcome {
	var (
		invalid    x509.CertificateInvalidError
		unverified *tls.CertificateVerificationError
		notTLS     tls.RecordHeaderError
	)
	switch {
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return probe.ExpiredCert
	case errors.As(err, &unverified):
		return probe.WrongCert
	case errors.As(err, &notTLS), errors.Is(err, errNotDNS):
		return probe.WrongProtocol
	}
	return probe.OutcomeOf(err)
}

// queryDNS sends a reverse lookup for the DNS Service's own ClusterIP, which cluster DNS answers without an
// upstream, whatever the cluster's domain. Any response shows that the path works.
func queryDNS(ctx context.Context, conn net.Conn, ip netip.Addr) error {
	id := uint16(rand.Uint32())
	query, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: id},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(reverseName(ip)), Type: dnsmessage.TypePTR, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		return err
	}
	reply := make([]byte, 512)
	for ctx.Err() == nil {
		if err := conn.SetDeadline(time.Now().Add(dnsResend)); err != nil {
			return err
		}
		if _, err := conn.Write(query); err != nil {
			return err
		}
		n, err := conn.Read(reply)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		if err != nil {
			return err
		}
		if header, err := new(dnsmessage.Parser).Start(reply[:n]); err != nil || header.ID != id || !header.Response {
			return errNotDNS
		}
		return nil
	}
	return ctx.Err()
}

func reverseName(ip netip.Addr) string {
	var name strings.Builder
	octets := ip.AsSlice()
	for i := len(octets) - 1; i >= 0; i-- {
		if ip.Is4() {
			fmt.Fprintf(&name, "%d.", octets[i])
		} else {
			fmt.Fprintf(&name, "%x.%x.", octets[i]&0xf, octets[i]>>4)
		}
	}
	if ip.Is4() {
		return name.String() + "in-addr.arpa."
	}
	return name.String() + "ip6.arpa."
}
