//go:build linux

package preflight

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/record"
)

// maxSkew is under five minutes, by which certificates are backdated. A clock that is further behind sees a new one as not yet valid.
const maxSkew = 4 * time.Minute

const resetFirst = "Reset the machine first: run this script with the argument reset."

func checkAPIAddress(_ context.Context, m *machine.Machine) []Finding {
	if _, certificate := errors.AsType[*tls.CertificateVerificationError](m.APIError); m.APIError == nil || certificate {
		return nil
	}
	return foundForNow("Open the way to it, or make a script with --api-server set to an address that this machine can reach.",
		"The API server at %s does not answer: %v", m.Settings.APIServer().URL, m.APIError)
}

func checkAPICertificate(_ context.Context, m *machine.Machine) []Finding {
	refusal, refused := errors.AsType[*tls.CertificateVerificationError](m.APIError)
	if !refused {
		return nil
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](refusal); ok && invalid.Reason == x509.Expired {
		return foundForNow("Set this machine's clock: timedatectl set-ntp true.", "The certificate at %s is not valid now: %v", m.Settings.APIServer().URL, invalid)
	}
	return found("Check that nothing intercepts TLS. If the cluster's CA has changed, make a new script.",
		"The certificate at %s is not this cluster's: %v", m.Settings.APIServer().URL, refusal.Err)
}

func checkClock(_ context.Context, m *machine.Machine) []Finding {
	if m.Skew.Abs() < maxSkew {
		return nil
	}
	return foundForNow("Set it: timedatectl set-ntp true.", "This machine's clock is %.0f seconds off the cluster's.", m.Skew.Abs().Seconds())
}

func checkToken(_ context.Context, m *machine.Machine) []Finding {
	if m.TokenError == nil {
		return nil
	}
	text := m.TokenError.Error()
	findings := found("Make a new script with kubectl mooring bootstrap, or supply a new token.", "%s%s.", strings.ToUpper(text[:1]), text[1:])
	// A file or a command may yet give a token that works.
	findings[0].Transient = m.Settings.Token.File != "" || m.Settings.Token.Command != ""
	return findings
}

func checkOtherCluster(_ context.Context, m *machine.Machine) []Finding {
	if m.Record.Has(record.File, host.CAFile) {
		// The cluster's CA may have been rotated, so another CA matters only if the certificate is refused.
		if m.Record.HasCertificate() && !m.Joined && m.Root.Read(host.CAFile) != strings.TrimSpace(m.Settings.Cluster.CA) {
			return found(resetFirst, "An earlier script joined this machine to another cluster.")
		}
		return nil
	}
	for _, file := range []string{
		host.Kubeconfig, host.ClientCert, "/var/lib/kubelet/kubeconfig",
		"/var/lib/rancher/k3s/agent/kubelet.kubeconfig", "/var/lib/rancher/rke2/agent/kubelet.kubeconfig", "/var/lib/k0s/kubelet.conf",
	} {
		if m.Root.Exists(file) {
			return found("Take it out with the tool that joined it, such as kubeadm reset.", "This machine already belongs to a cluster: %s exists.", file)
		}
	}
	return nil
}

// checkSite asks the Node first, because the operator may have moved it since the join.
func checkSite(_ context.Context, m *machine.Machine) []Finding {
	var current string
	if m.Joined && m.Node != nil {
		current = m.Node.Labels[api.LabelSite]
	}
	if m.Record.HasCertificate() && m.Remembered != nil {
		current = cmp.Or(current, m.Remembered.Site.Name)
	}
	if current == "" || current == m.Settings.Site.Name {
		return nil
	}
	return found("Use a script for Site "+current+". To move the machine, reset it and delete its Node first.",
		"This machine is in Site %s, and these settings are for Site %s.", current, m.Settings.Site.Name)
}

func checkNodeName(_ context.Context, m *machine.Machine) []Finding {
	const rename = "Give this machine a host name of its own, or make a script with --node-name."
	deleteNode := "kubectl delete node " + m.Name
	switch joinedAs := m.JoinedName(); {
	case !ValidName(m.Name):
		return found(rename, "The host name %q is not a valid name for a Node.", m.Name)
	case joinedAs != "" && joinedAs != m.Name:
		return found(resetFirst, "This machine joined as %s, and a Node cannot be renamed.", joinedAs)
	case m.Node == nil:
		return nil
	case !hasOurIDs(m):
		return found(rename+" If that machine is gone: "+deleteNode+".", "The Node %s is another machine, at %s.", m.Name, internalIP(m.Node))
	case !m.Joined:
		return found("If this machine was that Node: "+deleteNode+". If it is a clone: give it a host name of its own.",
			"The Node %s exists, and a token never gets the certificate of a Node that does.", m.Name)
	case isReady(m.Node) && m.Node.Status.NodeInfo.BootID != m.BootID() && !m.Network.Has(internalIP(m.Node)):
		// After a reboot with a new address the Node looks like this too, until the kubelet reports.
		return foundForNow("If this machine is a clone of a joined one, reset it, and give it a host name of its own.",
			"The Node %s is Ready on another machine with the same IDs, at %s.", m.Name, internalIP(m.Node))
	}
	return nil
}

// ValidName reports whether a Node may have this name. The kubelet copies it into a label, whose limit applies too.
func ValidName(name string) bool {
	return len(validation.IsDNS1123Subdomain(name)) == 0 && len(name) <= validation.LabelValueMaxLength && strings.Split(name, ".")[0] != "localhost"
}

func hasOurIDs(m *machine.Machine) bool {
	info, uuid := m.Node.Status.NodeInfo, m.Root.Read("/sys/class/dmi/id/product_uuid")
	return info.MachineID == m.Root.Read("/etc/machine-id") && (uuid == "" || strings.EqualFold(uuid, info.SystemUUID))
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func internalIP(node *corev1.Node) netip.Addr {
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP {
			return ip
		}
	}
	return netip.Addr{}
}

func checkDowngrade(_ context.Context, m *machine.Machine) []Finding {
	installed := m.Record.Get(record.KubeletVersion)
	if !parseVersion(m.Settings.KubeletVersion).LessThan(parseVersion(installed)) {
		return nil
	}
	return found("Make a new script.", "This would take the kubelet from %s back to %s.", installed, m.Settings.KubeletVersion)
}

// checkDrained guards a change of the kubelet's minor version, which Kubernetes supports only on a drained node.
func checkDrained(_ context.Context, m *machine.Machine) []Finding {
	installed := m.Record.Get(record.KubeletVersion)
	if installed == "" || parseVersion(installed).Minor() >= parseVersion(m.Settings.KubeletVersion).Minor() {
		return nil
	}
	return Undrained(m, "An upgrade from "+installed+" to "+m.Settings.KubeletVersion)
}

// Undrained returns a finding if the machine's own Node is known to be schedulable. what names the disruption.
func Undrained(m *machine.Machine, what string) []Finding {
	if !m.Joined || m.Node == nil || m.Node.Spec.Unschedulable || !hasOurIDs(m) {
		return nil
	}
	findings := found("Run kubectl drain "+m.Name+" --ignore-daemonsets first.", "%s would disturb the pods on %s, which has not been drained.", what, m.Name)
	findings[0].Check = join.CheckDrained
	return findings
}
