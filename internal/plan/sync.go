package plan

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	kubelet "k8s.io/kubelet/pkg/apis"

	"github.com/mooring-dev/mooring/api"
)

const ownDomain = "mooring.dev"

// providerDomains hold the labels by which providers, and so Mooring, tell whose a node is.
var providerDomains = []string{"kubernetes.azure.com", "eks.amazonaws.com", "cloud.google.com"}

// gkeProxyGate is a provider's marker too, in a domain that is open to kubelets.
const gkeProxyGate = "node.kubernetes.io/kube-proxy-ds-ready"

type syncRules struct {
	patterns []*regexp.Regexp
	// incomplete is set when a rule is broken or missing, and might have matched any label.
	incomplete bool
}

func compileSync(c Config) syncRules {
	s := syncRules{incomplete: !c.stated}
	for _, rule := range c.SyncLabels {
		if pattern, err := regexp.Compile(rule.Regexp); err == nil {
			s.patterns = append(s.patterns, pattern)
		} else {
			s.incomplete = true
		}
	}
	return s
}

// apply copies the host's labels to the draft: all of them, or after a collision none.
func (s syncRules) apply(d *draft) {
	if d.readOnly || d.node.ownFacts.labels == nil {
		return
	}
	host := d.node.ownFacts.labels.Set()
	matched := map[string]string{} // why, by key
	collided := false
	for _, key := range slices.Sorted(maps.Keys(host)) {
		i := slices.IndexFunc(s.patterns, func(p *regexp.Regexp) bool { return p.MatchString(key) })
		if i < 0 {
			continue
		}
		current, present := d.labels[key]
		switch foreign := present && d.synced[key] == ""; {
		case len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(host[key])) > 0:
			d.warn(api.WarningLabelRefused, fmt.Sprintf("the host label %.80q=%.80q is not a valid label: mend it in /etc/mooring/labels.d", key, host[key]))
			matched[key] = ""
		case !hostMaySet(key):
			d.warn(api.WarningLabelRefused, fmt.Sprintf("a host may not set the label %s: remove it from /etc/mooring/labels.d", key))
		case foreign && current != host[key]:
			d.warn(api.WarningLabelCollision, fmt.Sprintf(
				"the label %s is %q on the Node and %q on the host: no synced label changes until one of the two gives way", key, current, host[key]))
			collided = true
		case !foreign:
			matched[key] = "a host label that matches " + s.patterns[i].String()
		}
	}
	if collided {
		return
	}
	for key := range d.synced {
		if _, stays := matched[key]; !stays && !s.incomplete {
			delete(d.labels, key)
			delete(d.synced, key)
		}
	}
	for key, why := range matched {
		if why != "" { // an invalid value leaves the earlier one
			d.labels[key], d.synced[key] = host[key], why
		}
	}
}

// hostMaySet keeps label sync from being a way round NodeRestriction.
func hostMaySet(key string) bool {
	if inDomain(key, "kubernetes.io", "k8s.io") {
		return kubelet.IsKubeletLabel(key) && key != gkeProxyGate
	}
	return !inDomain(key, ownDomain) && !inDomain(key, providerDomains...)
}

// inDomain reports whether a label's prefix is one of the domains, or below one.
func inDomain(key string, domains ...string) bool {
	prefix, _, found := strings.Cut(key, "/")
	return found && slices.ContainsFunc(domains, func(domain string) bool {
		return prefix == domain || strings.HasSuffix(prefix, "."+domain)
	})
}
