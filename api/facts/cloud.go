package facts

import (
	"slices"
	"strings"
)

// Cloud describes the cloud in which the host runs. Region, Zone and InstanceType are empty when unknown.
type Cloud struct {
	Provider Provider `json:"provider"`
	// Evidence is the value from which the provider was detected.
	Evidence     string `json:"evidence"`
	Region       string `json:"region"`
	Zone         string `json:"zone"`
	InstanceType string `json:"instanceType"`
}

// Provider is a cloud, and the value of the label mooring.dev/cloud.
type Provider string

// The providers. None means that the agent looked, and found no cloud.
const (
	None         Provider = "none"
	AWS          Provider = "aws"
	Azure        Provider = "azure"
	GCP          Provider = "gcp"
	Oracle       Provider = "oracle"
	Alibaba      Provider = "alibaba"
	Hetzner      Provider = "hetzner"
	DigitalOcean Provider = "digitalocean"
	Vultr        Provider = "vultr"
	Akamai       Provider = "akamai"
	Scaleway     Provider = "scaleway"
	Exoscale     Provider = "exoscale"
	UpCloud      Provider = "upcloud"
	IBM          Provider = "ibm"
	Tencent      Provider = "tencent"
	Huawei       Provider = "huawei"
	OpenStack    Provider = "openstack"
	CloudStack   Provider = "cloudstack"
	Nebius       Provider = "nebius"
)

var providers = []Provider{
	None, AWS, Azure, GCP, Oracle, Alibaba, Hetzner, DigitalOcean, Vultr, Akamai,
	Scaleway, Exoscale, UpCloud, IBM, Tencent, Huawei, OpenStack, CloudStack, Nebius,
}

// Known reports whether this release knows the provider.
func (p Provider) Known() bool { return slices.Contains(providers, p) }

var providerIDSchemes = map[string]Provider{
	"aws": AWS, "azure": Azure, "gce": GCP, "oci": Oracle, "hcloud": Hetzner,
	"digitalocean": DigitalOcean, "linode": Akamai, "vultr": Vultr, "exoscale": Exoscale,
	"scaleway": Scaleway, "qcloud": Tencent, "openstack": OpenStack, "upcloud": UpCloud,
	"nebius": Nebius,
}

// ProviderFromID returns the cloud that a Node's spec.providerID names, if it names one.
func ProviderFromID(providerID string) (Provider, bool) {
	scheme, _, found := strings.Cut(providerID, "://") // a providerID is not always a valid URL
	provider, known := providerIDSchemes[scheme]
	if !found || !known {
		return "", false
	}
	return provider, true
}
