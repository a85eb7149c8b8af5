package config

import (
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api/state"
)

func TestPodNetworkSettings(t *testing.T) {
	for text, want := range map[string]string{
		"{cidr: 10.64.0.0/13, providerCIDRs: [10.244.0.0/16], hubAddress: 'hub.example.com:51820'}": "",
		"{hubAddress: '203.0.113.10:443'}":    "",
		"{cidr: 10.0.0.0/8}":                  "choose a range from /13 to /22",
		"{cidr: 10.248.0.0/24}":               "choose a range from /13 to /22",
		"{cidr: 10.249.0.0/14}":               "write 10.248.0.0/14",
		"{providerCIDRs: ['fd00::/48']}":      "is not an IPv4 range",
		"{providerCIDRs: [10.244.0.0]}":       "is not an IPv4 range",
		"{hubAddress: hub.example.com}":       "and a port",
		"{hubAddress: 'hub.example.com:0'}":   "and a port",
		"{hubAddress: '[2001:db8::1]:51820'}": "write an IPv4 address",
		"{hubAddress: 'udp://hub:51820'}":     "is not an address",
	} {
		_, _, err := Load(map[string]string{Key: "podNetwork: " + text}, state.Settings{})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
