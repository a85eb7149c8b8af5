package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mooring-dev/mooring/api/podnet"
)

const (
	defaultPool = "10.248.0.0/14"
	// The member list of a larger pool would not fit in a ConfigMap.
	widestPool       = 13
	maxProviderCIDRs = 16
)

// PodNetwork configures the pod network of the Sites that opt in.
type PodNetwork struct {
	// CIDR is the pool from which each member gets a block.
	CIDR string `json:"cidr,omitempty"`
	// ProviderCIDRs are what outside pods may reach through the hub. The default is the --cluster-cidr of kube-system/kube-proxy.
	ProviderCIDRs []string `json:"providerCIDRs,omitempty"`
	// HubAddress is the HOST:PORT that outside nodes dial. With it, Mooring makes no Service for the hub.
	HubAddress string `json:"hubAddress,omitempty"`
}

// Pool returns the CIDR, or its default.
func (n PodNetwork) Pool() netip.Prefix {
	if pool, err := parseRange(n.CIDR); err == nil {
		return pool
	}
	return netip.MustParsePrefix(defaultPool)
}

// ProviderRanges returns the ProviderCIDRs that are valid, which in a loaded config is all of them.
func (n PodNetwork) ProviderRanges() (ranges []netip.Prefix) {
	for _, text := range n.ProviderCIDRs {
		if r, err := parseRange(text); err == nil {
			ranges = append(ranges, r)
		}
	}
	return ranges
}

func (n PodNetwork) validate(check func(path string, err error)) {
	if n.CIDR != "" {
		pool, err := parseRange(n.CIDR)
		if err == nil && (pool.Bits() < widestPool || pool.Bits() > podnet.BlockBits-2) {
			err = fmt.Errorf("each node takes a /%d of it, so choose a range from /%d to /%d", podnet.BlockBits, widestPool, podnet.BlockBits-2)
		}
		check("podNetwork.cidr", err)
	}
	if len(n.ProviderCIDRs) > maxProviderCIDRs {
		check("podNetwork.providerCIDRs", fmt.Errorf("name at most %d ranges", maxProviderCIDRs))
	}
	for i, text := range n.ProviderCIDRs {
		_, err := parseRange(text)
		check(fmt.Sprintf("podNetwork.providerCIDRs[%d]", i), err)
	}
	if n.HubAddress != "" {
		check("podNetwork.hubAddress", checkHostPort(n.HubAddress))
	}
}

func parseRange(text string) (netip.Prefix, error) {
	r, err := netip.ParsePrefix(text)
	switch {
	case err != nil || !r.Addr().Is4():
		return r, fmt.Errorf("%.60q is not an IPv4 range: write one like 10.244.0.0/16", text)
	case r != r.Masked():
		return r, fmt.Errorf("%s is an address inside a range: write %s", r, r.Masked())
	}
	return r, nil
}

func checkHostPort(address string) error {
	host, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if errors.Join(err, portErr) != nil || port == 0 || len(validation.IsDNS1123Subdomain(host)) > 0 {
		return fmt.Errorf("%.80q is not an address: write an IPv4 address or a name in lower case, and a port, like hub.example.com:%d", address, podnet.HubPort)
	}
	return nil
}
