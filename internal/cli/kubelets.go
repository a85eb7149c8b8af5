package cli

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/simulate"
)

const (
	noteKubeletBehind       noteKind = "KubeletBehind"
	noteCertificateExpiring noteKind = "CertificateExpiring"
	noteCertificateExpired  noteKind = "CertificateExpired"
)

// upkeepNotes reports the outside kubelets that are behind, and the certificates that are near their end or past it.
func upkeepNotes(nodes []simulate.Node) []note {
	var behind, expiring, expired []string
	var oldest, soonest *simulate.Node
	for i := range nodes {
		n := &nodes[i]
		if n.Kubelet.MinorsBehind > 0 {
			if behind = append(behind, n.Name); oldest == nil || n.Kubelet.MinorsBehind > oldest.Kubelet.MinorsBehind {
				oldest = n
			}
		}
		switch n.Kubelet.Certificate {
		case plan.CertificateExpiring:
			if expiring = append(expiring, n.Name); soonest == nil || n.Kubelet.CertificateExpires.Before(soonest.Kubelet.CertificateExpires) {
				soonest = n
			}
		case plan.CertificateExpired:
			expired = append(expired, n.Name)
		}
	}
	var notes []note
	if oldest != nil {
		notes = append(notes, note{noteKubeletBehind, behind,
			fmt.Sprintf("%s has %s, which is %s behind the API server. Kubernetes allows %d.",
				oldest.Name, oldest.KubeletVersion, plural(oldest.Kubelet.MinorsBehind, "minor version"), plan.MaxKubeletSkew),
			advice{"Run kubectl mooring upgrade.", docsURL + "docs/metrics.md#mooringkubeletsbehind"}})
	}
	const certificateDocs = docsURL + "docs/metrics.md#mooringcertificatesexpiring"
	if soonest != nil {
		notes = append(notes, note{noteCertificateExpiring, expiring,
			fmt.Sprintf("The kubelet's certificate on %s expires in %s.", soonest.Name, timeLeft(soonest.Kubelet.CertificateExpires)),
			advice{"Switch the machine on, and its kubelet renews it. If it is on, look for its request: kubectl get csr.", certificateDocs}})
	}
	if len(expired) > 0 {
		notes = append(notes, note{noteCertificateExpired, expired, "The kubelet's certificate has expired, so the machine cannot come back by itself.",
			advice{"Delete the Node, and join the machine again.", certificateDocs}})
	}
	return notes
}

func timeLeft(until time.Time) string { return duration.HumanDuration(time.Until(until)) }

// kubeletText is the kubelet's version, with whatever about it needs the operator.
func (n nodeSummary) kubeletText() screen.Text {
	text := n.KubeletVersion
	if n.Kubelet.MinorsBehind > 0 {
		text += fmt.Sprintf(", %d behind", n.Kubelet.MinorsBehind)
	}
	switch n.Kubelet.Certificate {
	case plan.CertificateExpiring:
		text += ", certificate expires in " + timeLeft(n.Kubelet.CertificateExpires)
	case plan.CertificateExpired:
		text += ", certificate expired"
	}
	if text == n.KubeletVersion {
		return orDash(text)
	}
	return screen.Warning(text)
}

// agentsText describes a rollout of the agents.
func agentsText(r simulate.AgentRollout, nodes []simulate.Node) screen.Text {
	text := fmt.Sprintf("rolling out: %d of %d updated, %d available", r.Updated, r.Desired, r.Available)
	if offline := slices.DeleteFunc(slices.Clone(nodes), func(n simulate.Node) bool { return !n.Offline }); len(offline) > 0 {
		text += "; " + plural(len(offline), "offline node") + " will follow"
	}
	return screen.Plain(text)
}
