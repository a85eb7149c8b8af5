package plan

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
)

type roleRules struct {
	rules     []roleRule
	mode      config.RoleMode
	protected []string
}

type roleRule struct {
	config.RoleRule
	selector labels.Selector
	// why tells an operator which rule gave a role.
	why string
}

func compileRoles(c Config) roleRules {
	r := roleRules{mode: c.RoleMode, protected: c.ProtectedRoles}
	if !c.explicit {
		r.mode = config.RoleModeAdd
	}
	for i, rule := range c.Roles {
		compiled := roleRule{rule, labels.Everything(), fmt.Sprintf("roles[%d]", i)}
		if rule.FromLabel != "" {
			compiled.why += ", from the label " + rule.FromLabel
		}
		if rule.Selector != nil {
			compiled.selector, _ = metav1.LabelSelectorAsSelector(rule.Selector) // checked when the config was loaded
		}
		r.rules = append(r.rules, compiled)
	}
	return r
}

// isProtected ignores case, because a reader of kubectl get nodes would take Control-Plane for control-plane.
func (r roleRules) isProtected(role string) bool {
	return slices.ContainsFunc(r.protected, func(p string) bool { return strings.EqualFold(p, role) })
}

// protects reports whether a label is that of a protected role.
func (r roleRules) protects(key string) bool {
	role, isRole := strings.CutPrefix(key, api.RolePrefix)
	return isRole && r.isProtected(role)
}

func (r roleRules) apply(d *draft) {
	if d.readOnly {
		return
	}
	given := r.given(d)
	replace := r.mode == config.RoleModeReplace && len(given) > 0
	for key := range d.labels {
		role, isRole := strings.CutPrefix(key, api.RolePrefix)
		if !isRole || given[key] != "" || d.fromSite[key] != "" || r.isProtected(role) {
			continue
		}
		if replace || d.roles[key] != "" && r.mode != config.RoleModeAdd {
			delete(d.labels, key)
			delete(d.roles, key)
		}
	}
	for key, why := range given {
		if !d.labels.Has(key) {
			d.labels[key] = ""
		} else if d.roles[key] == "" {
			continue // someone else added this role, so we never own it
		}
		d.roles[key] = why
	}
}

// given returns the role labels that the rules give, each with why.
func (r roleRules) given(d *draft) map[string]string {
	if len(r.rules) == 0 {
		return nil
	}
	seen := visible{d: d, withSite: true}
	given := map[string]string{}
	var notAllowed []roleRule
	for _, rule := range r.rules {
		role, applies := rule.Name, rule.selector.Matches(seen)
		if applies && rule.FromLabel != "" {
			role, applies = seen.Lookup(rule.FromLabel)
		}
		if !applies {
			continue
		}
		switch invalid := config.CheckRole(role); {
		case r.isProtected(role):
			d.warn(api.WarningProtectedRole, fmt.Sprintf("%s: the role %s is in protectedRoles, and is never added", rule.why, role))
		case rule.Allow != nil && !slices.Contains(rule.Allow, role):
			notAllowed = append(notAllowed, rule)
		case invalid != nil:
			d.warn(api.WarningInvalidRole, fmt.Sprintf("%s: %v", rule.why, invalid))
			d.badRoles = append(d.badRoles, role)
		case given[api.RolePrefix+role] == "":
			given[api.RolePrefix+role] = rule.why
		}
	}
	for _, rule := range notAllowed {
		// Mooring sets its own labels on every node, so a value outside the allow list is expected there.
		if role := seen.Get(rule.FromLabel); given[api.RolePrefix+role] == "" && !inDomain(rule.FromLabel, ownDomain) {
			d.warn(api.WarningRoleNotAllowed, fmt.Sprintf("%s: %q is not in the rule's allow list", rule.why, role))
		}
	}
	return given
}
