package sshjoin

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/mooring-dev/mooring/test/expect"
)

func TestHostsAsPeopleSaveThem(t *testing.T) {
	const clean = "till-1\nadmin@10.0.0.2\nssh://me@[fd00::3]:2222\nfd00::4\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	expect.Must(t, err)
	for _, text := range []string{
		clean, utf16, strings.ReplaceAll(clean, "\n", "\r"), strings.TrimSpace(clean) + "\x1a",
		"\ufeff# Shops\r\n\r\n  till-1\u00a0\t# by the door\r\n\"admin@10.0.0.2\",,\r\n\u200bssh://me@[fd00::3]:2222;\n,,\ntill-1\nfd00::4",
	} {
		if got, err := ReadHosts(strings.NewReader(text)); err != nil || !slices.Equal(Distinct(got), strings.Fields(clean)) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"till-1\n-oProxyCommand=reboot": "line 2",
		"till-1 till-2":                 `"till-1 till-2" is not a host`,
		"till-1,shop":                   "is not a host",
		"$(reboot)":                     "is not a host",
		"t\x00i\x00l\x00l\x00":          `"t\x00i`,
		"till-1:2222":                   "write ssh://till-1:2222",
		strings.Repeat("till\n", 1<<18): "larger than 1024 KiB",
	} {
		if _, err := ReadHosts(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzReadHosts(f *testing.F) {
	f.Add("till-1\r\n\"admin@till-2\", # x\n")
	f.Fuzz(func(t *testing.T, text string) {
		hosts, _ := ReadHosts(strings.NewReader(text))
		for _, host := range hosts {
			if host[0] == '-' || strings.ContainsAny(host, " \t\r\n;&|`$'\"") {
				t.Errorf("%q would be more than a host to ssh", host)
			}
		}
	})
}
