package config

import (
	"cmp"
	"encoding/json"
	"errors"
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

// maxSize leaves a quarter of mooring-state, which holds the last good config as JSON, for the rest of the state.
const maxSize = 768 << 10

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
	if stored, _ := json.Marshal(data); len(stored) > maxSize { // strings always encode
		return Config{}, nil, fmt.Errorf("the config takes %d KiB as JSON, and the limit is %d KiB: remove comments, or replace rules that name one role each with a fromLabel rule",
			(len(stored)+1023)>>10, maxSize>>10)
	}
	c = Default()
	doc, err := decode(data[Key], &c, nil)
	if doc != nil && len(doc.problems) > 0 {
		err = doc.problems[0].err // later ones often follow from the first
	}
	if err != nil {
		return Config{}, nil, err
	}
	doc.validate(&c)
	var invalid []error
	for _, p := range doc.problems {
		invalid = append(invalid, p.err)
	}
	if err := cmp.Or(errors.Join(invalid...), c.addRolesetter(data, settings, doc.has("roleMode"))); err != nil {
		return Config{}, nil, err
	}
	return c, doc.regexpWarnings(&c), nil
}

// LoadKnown reads a config that another release accepted, and that Load may refuse.
// It keeps every setting that it understands, and each warning names one that it leaves out.
func LoadKnown(data map[string]string, settings state.Settings) (c Config, warnings []string) {
	c = Default()
	doc, err := decode(data[Key], &c, nil)
	if err == nil {
		doc.validate(&c)
		warnings = doc.regexpWarnings(&c)
		skip := map[string]bool{}
		for _, p := range doc.problems {
			skip[p.scope()] = true
			warnings = append(warnings, leftOut+p.err.Error())
		}
		c = Default()
		doc, err = decode(data[Key], &c, skip)
	}
	if err != nil {
		c, doc, warnings = Default(), &document{}, []string{leftOut + err.Error()}
	}
	if err := c.addRolesetter(data, settings, doc.has("roleMode")); err != nil {
		warnings = append(warnings, leftOut+err.Error())
	}
	return c, warnings
}

const leftOut = "left out of the last good config: "

// scope returns the path of what has to be left out because of the problem. That is an unknown key
// alone, but a whole rule if it is otherwise unclear: half of a selector would select too many nodes.
func (p problem) scope() string {
	item, field, inList := strings.Cut(p.path, "]")
	if !inList || errors.Is(p.err, errUnknownKey) && !strings.HasPrefix(field, ".selector.") {
		return p.path
	}
	return item + "]"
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
