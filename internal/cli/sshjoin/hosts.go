package sshjoin

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxHostsFile is room for tens of thousands of hosts.
const maxHostsFile = 1 << 20

var (
	// destination matches what ssh takes for one: an alias, [USER@]HOST, or an ssh:// URL. It cannot start like a flag.
	destination = regexp.MustCompile(`^[\pL\pN_\[:][-\pL\pN_.@:/%+\[\]\\]*$`)
	withPort    = regexp.MustCompile(`^[^:/]+:\d+$`)
	lineBreak   = regexp.MustCompile(`\r\n|\r|\n`)
)

// CheckHost returns an error unless ssh would take the text for one destination.
func CheckHost(host string) error {
	switch {
	case withPort.MatchString(host):
		return fmt.Errorf("ssh does not read %q as a host and a port: write ssh://%[1]s", host)
	case !destination.MatchString(host):
		return fmt.Errorf("%q is not a host: write a name from your ssh config, USER@HOST or ssh://USER@HOST:PORT", host)
	}
	return nil
}

// ReadHosts reads one host a line, in UTF-8 or in UTF-16 with a byte order mark. It ignores blank lines, comments
// after #, and the quotes and empty cells that a spreadsheet adds.
func ReadHosts(file io.Reader) ([]string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, textunicode.BOMOverride(transform.Nop)), maxHostsFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxHostsFile {
		return nil, fmt.Errorf("it is larger than %d KiB: split it", maxHostsFile>>10)
	}
	var hosts []string
	for i, line := range lineBreak.Split(string(text), -1) {
		line, _, _ = strings.Cut(line, "#")
		host := strings.TrimFunc(line, func(r rune) bool {
			return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune("\"',;\x1a", r)
		})
		if host == "" {
			continue
		}
		if err := CheckHost(host); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}

// Distinct drops a host that is named again, which would otherwise be joined twice at once.
func Distinct(hosts []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(hosts), func(host string) bool {
		repeated := seen[host]
		seen[host] = true
		return repeated
	})
}
