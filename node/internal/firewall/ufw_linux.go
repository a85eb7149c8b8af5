package firewall

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var ufwChainName = regexp.MustCompile(`\bufw6?-[a-z-]+`)

// ufwRules puts ufw's files together into one filter table for iptables-restore, as ufw does when it starts. Its
// own start script cannot be used for a trial, because it also loads modules, sets sysctls and runs hooks.
// The family is "" or "6".
func ufwRules(root, family string) string {
	var rules []string
	for _, file := range []string{"before", "after", "user"} {
		inFilter := false
		for line := range strings.Lines(read(root, "/etc/ufw/"+file+family+".rules")) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "*") {
				inFilter = line == "*filter"
			} else if inFilter && strings.HasPrefix(line, "-") || inFilter && strings.HasPrefix(line, ":") && !ufwChainName.MatchString(line) {
				rules = append(rules, line)
			}
		}
	}
	prefix, defaults := "ufw"+family, read(root, "/etc/default/ufw")
	for _, hook := range []string{"input", "output", "forward"} {
		builtIn := strings.ToUpper(hook)
		policy := cmp.Or(setting(defaults, "DEFAULT_"+builtIn+"_POLICY"), "ACCEPT")
		rules = append(rules,
			fmt.Sprintf("-A %s -j %s-before-%s", builtIn, prefix, hook),
			fmt.Sprintf("-A %[1]s-before-%[2]s -j %[1]s-user-%[2]s", prefix, hook),
			fmt.Sprintf("-A %s -j %s-after-%s", builtIn, prefix, hook),
			fmt.Sprintf("-A %s-skip-to-policy-%s -j %s", prefix, hook, policy))
		if policy != "ACCEPT" {
			rules = append(rules, "-P "+builtIn+" DROP")
		}
	}
	body := strings.Join(rules, "\n")
	chains := slices.Compact(slices.Sorted(slices.Values(ufwChainName.FindAllString(body, -1))))
	return "*filter\n:" + strings.Join(chains, " - [0:0]\n:") + " - [0:0]\n" + body + "\nCOMMIT\n"
}
