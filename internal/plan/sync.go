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
	"github.com/mooring-dev/mooring/internal/provider"
)

const ownDomain = "mooring.dev"

type syncRules struct {
	patterns []*regexp.Regexp
	// incomplete is set when a rule is broken or missing, and might have matched any label.
	incomplete bool
}

func compileSync(c Config) syncRules {
	s := syncRules{incomplete: !c.explicit}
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
	matched := map[string]string{} // the reason for each key
	collided := false
	for _, key := range slices.Sorted(maps.Keys(host)) {
		i := slices.IndexFunc(s.patterns, func(p *regexp.Regexp) bool { return p.MatchString(key) })
		if i < 0 {
			continue
		}
		current, present := d.labels[key]
		switch foreign := present && d.synced[key] == ""; {
		case len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(host[key])) > 0:
			d.warn(api.WarningLabelRefused, fmt.Sprintf("the host label %.80q=%.80q is not a valid label: fix it in /etc/mooring/labels.d", key, host[key]))
			matched[key] = ""
		case !hostMaySet(key):
			d.warn(api.WarningLabelRefused, fmt.Sprintf("a host may not set the label %s: remove it from /etc/mooring/labels.d", key))
		case d.fromSite[key] != "" && current != host[key]:
			d.warn(api.WarningLabelCollision, fmt.Sprintf("the label %s is %q by the node's Site and %q on the host: the Site's stays", key, current, host[key]))
		case foreign && current != host[key]:
			d.warn(api.WarningLabelCollision, fmt.Sprintf(
				"the label %s is %q on the Node and %q on the host: no synced label changes until one of the two is changed", key, current, host[key]))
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
		if why != "" { // an invalid value keeps the stored one
			d.labels[key], d.synced[key] = host[key], why
		}
	}
}

// hostMaySet refuses the labels that a kubelet may not set, so that label sync cannot bypass NodeRestriction.
func hostMaySet(key string) bool {
	if inDomain(key, "kubernetes.io", "k8s.io") {
		return kubelet.IsKubeletLabel(key) && !provider.OwnsLabel(key)
	}
	return !inDomain(key, ownDomain) && !provider.OwnsLabel(key)
}

// inDomain reports whether a label's prefix is one of the domains, or below one.
func inDomain(key string, domains ...string) bool {
	prefix, _, found := strings.Cut(key, "/")
	return found && slices.ContainsFunc(domains, func(domain string) bool {
		return prefix == domain || strings.HasSuffix(prefix, "."+domain)
	})
}
