package state

import (
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// inClusterName is the name to verify an IP address by. Every API server's
// certificate has this name, but it may lack the IP.
const inClusterName = "kubernetes.default.svc"

// NewAPIServer validates an address, and sets the TLS server name if its host is an IP.
func NewAPIServer(address string, source Source) (APIServer, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" || u.User != nil || u.RawQuery != "" || u.Fragment != "" || !validHost(u) {
		return APIServer{}, fmt.Errorf("%q is not an API server's address: write https://HOST or https://HOST:PORT", address)
	}
	server := APIServer{URL: strings.TrimRight(u.String(), "/"), Source: source}
	if _, isIP := server.IP(); isIP {
		server.TLSServerName = inClusterName
	}
	return server, nil
}

func validHost(u *url.URL) bool {
	if port := u.Port(); port != "" {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return false
		}
	}
	if _, err := netip.ParseAddr(u.Hostname()); err == nil {
		return true
	}
	return len(validation.IsDNS1123Subdomain(strings.TrimSuffix(strings.ToLower(u.Hostname()), "."))) == 0
}

// Host returns the address's host name or IP, without the port.
func (a APIServer) Host() string {
	u, err := url.Parse(a.URL)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

// IP returns the address's host, if that is a bare IP.
func (a APIServer) IP() (netip.Addr, bool) {
	ip, err := netip.ParseAddr(a.Host())
	return ip.Unmap(), err == nil
}

// Same reports whether two addresses lead to the same server and verify it alike, whatever their sources.
func (a APIServer) Same(other APIServer) bool {
	return a.URL == other.URL && a.TLSServerName == other.TLSServerName
}
