package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/imageref"
	"github.com/mooring-dev/mooring/internal/logging"
)

// maxCheckServices limits each agent's probes, and the size of their results in the facts annotation.
const maxCheckServices = 16

// validate notes every value that has the right type but is not allowed.
func (d *document) validate(c *Config) {
	check := d.check
	for i, rule := range c.Roles {
		rule.validate(func(field string, err error) { check(fmt.Sprintf("roles[%d]%s", i, field), err) })
	}
	check("roleMode", oneOf(c.RoleMode, RoleModeSync, RoleModeAdd, RoleModeReplace))
	for i, role := range c.ProtectedRoles {
		check(fmt.Sprintf("protectedRoles[%d]", i), CheckRole(role))
	}
	for i, rule := range c.SyncLabels {
		if rule.Regexp == "" {
			check(fmt.Sprintf("syncLabels[%d]", i), errors.New("set regexp; '.*' matches every key"))
		}
	}
	if c.APIServer != "" {
		_, err := state.NewAPIServer(c.APIServer, state.SourceConfig)
		check("apiServer", err)
	}
	check("kubeProxy.mode", oneOf(c.KubeProxy.Mode, v1alpha1.ModeIPTables, v1alpha1.ModeNFTables))
	if image := c.KubeProxy.Image; image != "" {
		_, err := imageref.Parse(image)
		check("kubeProxy.image", err)
	}
	if mirror := c.KubeProxy.ImageRepository; mirror != "" {
		_, err := imageref.Mirror(mirror)
		check("kubeProxy.imageRepository", err)
	}
	if len(c.Checks.Services) > maxCheckServices {
		check("checks.services", fmt.Errorf("name at most %d Services", maxCheckServices))
	}
	for i, service := range c.Checks.Services {
		check(fmt.Sprintf("checks.services[%d]", i), checkService(service))
	}
	c.PodNetwork.validate(check)
	_, err := logging.ParseLevel(c.LogLevel)
	check("logLevel", err)
}

func (r RoleRule) validate(check func(field string, err error)) {
	switch {
	case (r.FromLabel == "") == (r.Name == ""):
		check("", errors.New("set either fromLabel, or name and selector"))
	case r.FromLabel != "":
		check(".fromLabel", checkLabelKey(r.FromLabel))
	case r.Selector == nil:
		check("", errors.New("add a selector to say which nodes get the role; {} selects all"))
	case r.Allow != nil:
		check(".allow", errors.New("allow goes with fromLabel only; remove it"))
	default:
		check(".name", CheckRole(r.Name))
	}
	for i, role := range r.Allow {
		check(fmt.Sprintf(".allow[%d]", i), CheckRole(role))
	}
	_, err := metav1.LabelSelectorAsSelector(r.Selector)
	check(".selector", err)
}

// regexpWarnings reports invalid syncLabels patterns. They are not errors, so that the other rules keep working.
func (d *document) regexpWarnings(c *Config) []string {
	var warnings []string
	for i, rule := range c.SyncLabels {
		if _, err := regexp.Compile(rule.Regexp); err != nil {
			err = fmt.Errorf("%w; it matches nothing, and no synced label is removed until it is fixed", err)
			warnings = append(warnings, d.errorAt(fmt.Sprintf("syncLabels[%d].regexp", i), err).Error())
		}
	}
	return warnings
}

// CheckRole returns an error if a role's name does not make a valid label key.
func CheckRole(role string) error {
	if len(validation.IsQualifiedName(api.RolePrefix+role)) > 0 {
		return fmt.Errorf("%.80q cannot name a role: use 1 to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end", role)
	}
	return nil
}

func checkLabelKey(key string) error {
	if len(validation.IsQualifiedName(key)) > 0 {
		return fmt.Errorf("%.80q is not a label key: write one like nodeGroup or example.com/pool", key)
	}
	return nil
}

func checkService(s state.Service) error {
	if len(validation.IsDNS1123Label(s.Namespace))+len(validation.IsDNS1123Label(s.Name)) > 0 {
		return errors.New("set the Service's namespace and name, in lower case")
	}
	if s.Port < 0 || s.Port > 65535 {
		return errors.New("set a port from 1 to 65535, or none for the Service's first")
	}
	return nil
}

func oneOf[T ~string](value T, allowed ...T) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	words := make([]string, len(allowed))
	for i, word := range allowed {
		words[i] = string(word)
	}
	return fmt.Errorf("%.60q is not known; %s", string(value), suggest(strings.TrimSpace(string(value)), words))
}
