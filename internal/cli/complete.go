package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
)

// completionTimeout keeps an unreachable cluster from hanging the shell.
const completionTimeout = 3 * time.Second

// completeNames completes the names of cluster-scoped resources.
func (s *session) completeNames(resources ...schema.GroupVersionResource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		config, err := s.restConfig()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		client, err := metadata.NewForConfig(config)
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		for _, resource := range resources {
			list, err := client.Resource(resource).List(ctx, metav1.ListOptions{})
			if err != nil {
				continue // the other may still be readable, and a completion has nowhere to report an error
			}
			for _, item := range list.Items {
				if strings.HasPrefix(item.Name, prefix) && !slices.Contains(names, item.Name) {
					names = append(names, item.Name)
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// requireOneName makes a command take exactly one object's name, and sets up its completion.
func (s *session) requireOneName(cmd *cobra.Command, resources ...schema.GroupVersionResource) {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("give one name: %s", cmd.UseLine())
		}
		return nil
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return s.completeNames(resources...)(cmd, args, prefix)
	}
}

func (s *session) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, _ := s.clientConfig().RawConfig() // a completion has nowhere to report an error
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func completeChoices(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}
