package bundle

import (
	"encoding/json"
	"strings"

	"sigs.k8s.io/yaml"
)

// redacted takes the place of a secret.
const redacted = "REDACTED"

// secrets holds the values that were stripped from objects, so that they can be masked wherever they are quoted.
type secrets map[secret]bool

// secret is the value of an env variable or an HTTP header.
type secret struct{ name, value string }

// strip removes the secrets from decoded JSON in place. It goes by the names of keys and not by types, so
// that it also covers pod templates, Sites, and whatever a user has put into the config by mistake.
func (s secrets) strip(value any) any {
	switch value := value.(type) {
	case []any:
		for i := range value {
			value[i] = s.strip(value[i])
		}
	case map[string]any:
		for key, field := range value {
			text, isText := field.(string)
			switch {
			case key == "env" || key == "extraEnv" || key == "httpHeaders":
				value[key] = s.stripValues("", field)
			case key == "annotations":
				s.stripAnnotations(field)
			case isText && (key == "template" || strings.HasSuffix(key, ".yaml") || strings.HasSuffix(key, ".json")):
				value[key] = s.stripDocument(text)
			default:
				value[key] = s.strip(field)
			}
		}
	}
	return value
}

// stripValues keeps the names and references in a list of variables, and redacts everything else.
func (s secrets) stripValues(name string, value any) any {
	switch value := value.(type) {
	case []any:
		for i := range value {
			value[i] = s.stripValues(name, value[i])
		}
		return value
	case map[string]any:
		name, _ := value["name"].(string)
		for key, field := range value {
			if key != "name" && key != "valueFrom" {
				value[key] = s.stripValues(name, field)
			}
		}
		return value
	case string:
		s[secret{name, value}] = true
	}
	return redacted
}

// stripAnnotations keeps the values of Mooring's only. kubectl, Rancher, kapp and others each keep a copy of
// the whole object in one, and some compress it.
func (s secrets) stripAnnotations(value any) {
	annotations, _ := value.(map[string]any)
	for key, field := range annotations {
		if strings.HasPrefix(key, "mooring.dev/") {
			continue
		}
		if text, _ := field.(string); strings.HasPrefix(text, "{") {
			s.stripDocument(text) // the copy may hold earlier values
		}
		annotations[key] = redacted
	}
}

// stripDocument strips YAML or JSON that is stored as a string. Encoding it again also drops its comments.
func (s secrets) stripDocument(text string) string {
	var document map[string]any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return redacted + ", because it does not parse"
	} else if document == nil {
		return ""
	}
	encode := yaml.Marshal
	if json.Valid([]byte(text)) {
		encode = json.Marshal
	}
	encoded, _ := encode(s.strip(document)) // it was decoded from JSON
	return string(encoded)
}
