package api

import (
	"slices"
	"strings"
)

// A join token carries its terms in its extra groups. The API server copies those into each
// CertificateSigningRequest, so the coordinator learns them without reading a Secret.
const (
	// GroupTokens starts the name of each such group. By itself it is the group of the tokens that name no Site.
	GroupTokens = "system:bootstrappers:mooring"
	// GroupJoin holds every token that has terms, and is the subject of the RBAC for joining.
	GroupJoin = GroupTokens + ":join"

	groupOneMachine = GroupTokens + ":one-machine"
	groupSitePrefix = GroupTokens + ":site:"
)

// TokenTerms say what a join token is good for.
type TokenTerms struct {
	Site       string
	OneMachine bool
}

// Groups returns the extra groups of a token with these terms.
func (t TokenTerms) Groups() []string {
	groups := []string{GroupJoin, groupSitePrefix + t.Site}
	if t.OneMachine {
		groups = append(groups, groupOneMachine)
	}
	return groups
}

// TermsOf reads the terms from a user's groups, and reports whether the user is one of Mooring's tokens.
// The Site is empty unless the groups name exactly one.
func TermsOf(groups []string) (terms TokenTerms, isToken bool) {
	var sites []string
	for _, group := range groups {
		isToken = isToken || group == GroupTokens || group == GroupJoin
		if site, found := strings.CutPrefix(group, groupSitePrefix); found {
			sites = append(sites, site)
		}
	}
	if len(sites) == 1 {
		terms.Site = sites[0]
	}
	terms.OneMachine = slices.Contains(groups, groupOneMachine)
	return terms, isToken
}
