package bundle

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// minSecretLength is the length from which a value is masked wherever it appears. A shorter one, such as 1 or
// false, would match everywhere, so it is masked only after its name.
const minSecretLength = 6

// credentials match secrets that no object holds, such as those that a pod takes from a Secret. The groups stay.
var credentials = []*regexp.Regexp{
	regexp.MustCompile(`(://)[^\s"]+(@)`),
	regexp.MustCompile(`(Bearer |Basic )[\w.~+/=-]{8,}`),
	regexp.MustCompile(`()eyJ[\w-]+\.[\w-]+\.[\w-]+`),     // a ServiceAccount's token
	regexp.MustCompile(`()\b[a-z0-9]{6}\.[a-z0-9]{16}\b`), // a join token
	regexp.MustCompile(`(?s)(PRIVATE KEY-----).*?(-----END[A-Z ]*PRIVATE KEY-----|$)`),
	regexp.MustCompile(`(?i)((?:password|passwd|token|secret|(?:api|access)[-_]?key)(?:=\\?"?|\\?": ?\\?"))[^\s"\\&]+`),
}

// masker hides secrets in text.
type masker struct {
	known *strings.Replacer
	// masked saves matching each string again, because those of one Node or pod are mostly those of the next.
	masked map[string]string
}

func (s secrets) masker() *masker {
	replacements := map[string]string{}
	for secret := range s {
		for _, spelling := range spellings(secret.value) {
			if len(spelling) >= minSecretLength {
				replacements[spelling] = redacted
			} else if spelling != "" && secret.name != "" {
				for _, between := range []string{"=", `="`, ": ", `":"`, `","value":"`} {
					replacements[secret.name+between+spelling] = secret.name + between + redacted
				}
			}
		}
	}
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) }
	for _, old := range slices.SortedFunc(maps.Keys(replacements), longestFirst) {
		pairs = append(pairs, old, replacements[old])
	}
	return &masker{strings.NewReplacer(pairs...), map[string]string{}}
}

// spellings returns the forms in which a program may print a value, or the secret part of it.
func spellings(value string) []string {
	parts := []string{value, strings.ReplaceAll(value, "$$", "$")} // the kubelet unescapes $$
	parts = slices.AppendSeq(parts, strings.Lines(value))
	if address, err := url.Parse(parts[1]); err == nil && address.User != nil {
		password, _ := address.User.Password()
		parts = append(parts, cmp.Or(password, address.User.Username()))
	}
	var all []string
	for _, part := range parts {
		part = strings.TrimSpace(part)
		inJSON, _ := json.Marshal(part) // a string always encodes
		inGo := strconv.Quote(part)
		all = append(all, part, string(inJSON[1:len(inJSON)-1]), inGo[1:len(inGo)-1], url.QueryEscape(part))
	}
	return all
}

// file masks the content of a file. JSON is masked string by string, so that it stays valid.
func (m *masker) file(name, content string) []byte {
	decoder := json.NewDecoder(strings.NewReader(content))
	decoder.UseNumber()
	var document any
	if !strings.HasSuffix(name, ".json") || decoder.Decode(&document) != nil {
		return []byte(m.text(content))
	}
	var masked bytes.Buffer
	encoder := json.NewEncoder(&masked)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(m.value(document)) // it was decoded from JSON
	return masked.Bytes()
}

func (m *masker) value(value any) any {
	switch value := value.(type) {
	case []any:
		for i := range value {
			value[i] = m.value(value[i])
		}
	case map[string]any:
		for key, field := range value {
			value[key] = m.value(field)
		}
	case string:
		if _, done := m.masked[value]; !done {
			m.masked[value] = m.text(value)
		}
		return m.masked[value]
	}
	return value
}

func (m *masker) text(text string) string {
	text = m.known.Replace(text)
	for _, pattern := range credentials {
		text = pattern.ReplaceAllString(text, "${1}"+redacted+"${2}")
	}
	return text
}
