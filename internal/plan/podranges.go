package plan

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// localTrafficFlags returns the flags that tell kube-proxy which traffic comes from pods.
//
// kube-proxy takes one range for each IP family, so it gets none if the Site's ranges do not merge into that.
// Its NodeCIDR mode is no substitute: it masquerades every pod whose address is not from the Node's spec.podCIDR.
func localTrafficFlags(podCIDRs []v1alpha1.CIDR) []string {
	ranges, _ := v1alpha1.ParseCIDRs(podCIDRs) // checked when the Site was resolved
	var clusterCIDRs []string
	for i, r := range ranges {
		isSameFamily := func(other netip.Prefix) bool { return other.Addr().Is4() == r.Addr().Is4() }
		if slices.ContainsFunc(ranges[:i], isSameFamily) {
			continue
		}
		merged := mergeRanges(slices.DeleteFunc(slices.Clone(ranges), func(other netip.Prefix) bool { return !isSameFamily(other) }))
		if len(merged) > 1 {
			return nil
		}
		clusterCIDRs = append(clusterCIDRs, merged[0].String())
	}
	if len(clusterCIDRs) == 0 {
		return nil
	}
	return []string{"--detect-local-mode=ClusterCIDR", "--cluster-cidr=" + strings.Join(clusterCIDRs, ",")}
}

// mergeRanges returns the fewest ranges that hold exactly the same addresses.
func mergeRanges(ranges []netip.Prefix) []netip.Prefix {
	parent := func(r netip.Prefix) netip.Prefix { return netip.PrefixFrom(r.Addr(), r.Bits()-1).Masked() }
	slices.SortFunc(ranges, netip.Prefix.Compare)
	var merged []netip.Prefix
	for _, r := range ranges {
		if len(merged) > 0 && merged[len(merged)-1].Overlaps(r) {
			continue // the earlier range contains it
		}
		for len(merged) > 0 && parent(merged[len(merged)-1]) == parent(r) {
			r, merged = parent(r), merged[:len(merged)-1]
		}
		merged = append(merged, r)
	}
	return merged
}
