// Package cloud detects the host's cloud provider from DMI, cloud-init's instance data and the Node's
// providerID, in that order. It uses no network.
package cloud

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
)

// Sources holds the cloud that each of the host's sources names, or nil where it names none.
type Sources struct {
	dmi, cloudInit *facts.Cloud
	// problems has a message for each source that could not be read.
	problems []string
}

// Reader returns a function that reads the sources concurrently, so that one that hangs does not hide the other.
func Reader(root hostfs.Root) func() Sources {
	dmi := hostfs.WithTimeout(hostfs.Timeout, func() (*facts.Cloud, error) { return fromDMI(root) })
	cloudInit := hostfs.WithTimeout(hostfs.Timeout, func() (*facts.Cloud, error) { return fromCloudInit(root) })
	return func() Sources {
		var (
			c                    Sources
			dmiErr, cloudInitErr error
			both                 sync.WaitGroup
		)
		both.Go(func() { c.dmi, dmiErr = dmi() })
		c.cloudInit, cloudInitErr = cloudInit()
		both.Wait()
		if dmiErr != nil {
			c.problems = append(c.problems, fmt.Sprintf("%s: %v", dmiDir, dmiErr))
		}
		if cloudInitErr != nil {
			c.problems = append(c.problems, fmt.Sprintf("%s: %v", instanceDataFile, cloudInitErr))
		}
		return c
	}
}

// Identify returns the cloud, and warnings. The cloud is nil, for unknown, when
// no source names one and some source could not be read.
func (c Sources) Identify(providerID string) (*facts.Cloud, []string) {
	var found *facts.Cloud
	for _, candidate := range []*facts.Cloud{c.dmi, c.cloudInit, fromProviderID(providerID)} {
		switch {
		case candidate == nil:
		case found == nil:
			found = new(*candidate)
		case candidate.Provider == found.Provider:
			found.Region = cmp.Or(found.Region, candidate.Region)
			found.Zone = cmp.Or(found.Zone, candidate.Zone)
			found.InstanceType = cmp.Or(found.InstanceType, candidate.InstanceType)
		}
	}
	if found == nil && len(c.problems) == 0 {
		found = &facts.Cloud{Provider: facts.None}
	}
	return found, c.problems
}

// providerIDZones capture the zone in a providerID, and the region within the zone.
var providerIDZones = map[facts.Provider]*regexp.Regexp{
	facts.AWS: regexp.MustCompile(`^aws://[^/]*/(([a-z]+(?:-[a-z]+)+-\d+)[a-z0-9-]*)/`),
	facts.GCP: regexp.MustCompile(`^gce://[^/]+/(([a-z]+-[a-z]+\d+)-[a-z0-9]+)/`),
}

func fromProviderID(id string) *facts.Cloud {
	provider, ok := facts.ProviderFromID(id)
	if !ok {
		return nil
	}
	scheme, _, _ := strings.Cut(id, "://")
	found := &facts.Cloud{Provider: provider, Evidence: "providerID=" + scheme + "://"}
	if pattern := providerIDZones[provider]; pattern != nil {
		if m := pattern.FindStringSubmatch(id); m != nil {
			found.Zone, found.Region = truncate(m[1]), truncate(m[2])
		}
	}
	return found
}

// truncate bounds a value from firmware or a file, so that the facts stay within their size limit.
func truncate(value string) string {
	const limit = 128
	return strings.ToValidUTF8(value[:min(len(value), limit)], "")
}
