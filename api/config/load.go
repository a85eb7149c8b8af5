package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/logging"
)

// These keys come from rolesetter, a controller that Mooring replaces. They work in mooring-config too.
const (
	keyRoleLabel   = "roleLabel"
	keyRoleReplace = "roleReplace"
	keyLogLevel    = "logLevel"
)

var dataKeys = []string{Key, keyRoleLabel, keyRoleReplace, keyLogLevel}

// Load reads the data of mooring-config. It translates rolesetter's keys, and rolesetter's environment
// variables in settings, so that no other code has to handle them.
// Each warning names a rule that has no effect in an otherwise valid config.
func Load(data map[string]string, settings state.Settings) (c Config, warnings []string, err error) {
	if _, found := data[Key]; !found {
		// A misspelt key must not read as an empty config, which would remove every role.
		for _, key := range slices.Sorted(maps.Keys(data)) {
			if !slices.Contains(dataKeys, key) {
				return Config{}, nil, fmt.Errorf("the ConfigMap has the key %q: %s", key, suggest(key, dataKeys))
			}
		}
	}
	c = Default()
	doc, err := decode(data[Key], &c)
	if err != nil {
		return Config{}, nil, err
	}
	if err := doc.validate(&c); err != nil {
		return Config{}, nil, err
	}
	if err := c.addRolesetter(data, settings, doc.has("roleMode")); err != nil {
		return Config{}, nil, err
	}
	return c, doc.regexpWarnings(&c), nil
}

func (c *Config) addRolesetter(data map[string]string, settings state.Settings, modeIsSet bool) error {
	if level := strings.TrimSpace(data[keyLogLevel]); level != "" && c.LogLevel == "" {
		if _, err := logging.ParseLevel(level); err != nil {
			return fmt.Errorf("%s: %w", keyLogLevel, err)
		}
		c.LogLevel = level
	}
	label := cmp.Or(strings.TrimSpace(data[keyRoleLabel]), settings.RoleLabel)
	if label == "" {
		return nil
	}
	if err := checkLabelKey(label); err != nil {
		return fmt.Errorf("%s (or ROLE_LABEL): %w", keyRoleLabel, err)
	}
	// An existing rule for this label may have an allow list, which a second rule would bypass.
	if !slices.ContainsFunc(c.Roles, func(r RoleRule) bool { return r.FromLabel == label }) {
		c.Roles = append(c.Roles, RoleRule{FromLabel: label})
	}
	if !modeIsSet {
		replace := settings.RoleReplace
		if value, found := data[keyRoleReplace]; found {
			replace = RolesetterBool(value)
		}
		c.RoleMode = RoleModeAdd
		if replace {
			c.RoleMode = RoleModeReplace
		}
	}
	return nil
}

// RolesetterBool parses a boolean as rolesetter does: true, 1 or yes, in any case.
func RolesetterBool(value string) bool {
	return slices.Contains([]string{"true", "1", "yes"}, strings.ToLower(strings.TrimSpace(value)))
}
