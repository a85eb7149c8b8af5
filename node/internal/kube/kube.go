//go:build linux

// Package kube makes the few API requests that a machine needs. client-go would double the size of the program,
// which travels inside every script.
package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api/state"
)

const (
	requestTimeout = 20 * time.Second
	maxResponse    = 4 << 20
)

// Client is an address, and at most one credential. It trusts only CA, and ignores HTTP proxies.
type Client struct {
	Server state.APIServer
	CA     string

	Token string
	// CertFile holds a certificate and its key. It is read for each request, because the kubelet rotates it.
	CertFile string
}

// WithToken returns a client that sends a bearer token.
func (c Client) WithToken(token string) Client {
	return Client{Server: c.Server, CA: c.CA, Token: token}
}

// WithCertificate returns a client that presents a certificate.
func (c Client) WithCertificate(file string) Client {
	return Client{Server: c.Server, CA: c.CA, CertFile: file}
}

// StatusError is an answer that is not a success.
type StatusError struct {
	Code    int
	Message string
	// Date is the server's clock, or zero.
	Date time.Time
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the API server answered %d %s: %s", e.Code, http.StatusText(e.Code), e.Message)
}

// Code returns the HTTP status of a StatusError, and 0 for any other error.
func Code(err error) int {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Code
	}
	return 0
}

// Ping returns the server's clock. A refusal counts as an answer, since many clusters allow no anonymous request.
func (c Client) Ping(ctx context.Context) (time.Time, error) {
	_, date, err := c.do(ctx, http.MethodGet, "/version", nil)
	if status, ok := errors.AsType[*StatusError](err); ok && status.Code < http.StatusTooManyRequests {
		return status.Date, nil
	}
	return date, err
}

// Node returns a Node.
func (c Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return Get[corev1.Node](ctx, c, "/api/v1/nodes/"+name)
}

// Get reads an object.
func Get[T any](ctx context.Context, c Client, path string) (*T, error) {
	body, _, err := c.do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	object := new(T)
	if err := json.Unmarshal(body, object); err != nil {
		return nil, fmt.Errorf("reading the answer to %s: %w", path, err)
	}
	return object, nil
}

// Send creates an object with POST, or applies a JSON merge patch with PATCH.
func Send[T any](ctx context.Context, c Client, method, path string, object T) error {
	body, err := json.Marshal(object)
	if err == nil {
		_, _, err = c.do(ctx, method, path, body)
	}
	return err
}

// Delete deletes an object.
func (c Client) Delete(ctx context.Context, path string) error {
	_, _, err := c.do(ctx, http.MethodDelete, path, nil)
	return err
}

func (c Client) do(ctx context.Context, method, path string, body []byte) (answer []byte, date time.Time, err error) {
	request, err := http.NewRequestWithContext(ctx, method, c.Server.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, date, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	config := &tls.Config{ServerName: c.Server.TLSServerName, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(c.CA))
	if c.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(c.CertFile, c.CertFile)
		if err != nil {
			return nil, date, err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	// Each request has a connection of its own, so that a retry never reuses one that has stalled.
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return nil, date, err
	}
	defer response.Body.Close()
	date, _ = http.ParseTime(response.Header.Get("Date"))
	if answer, err = io.ReadAll(io.LimitReader(response.Body, maxResponse)); err != nil || response.StatusCode < http.StatusMultipleChoices {
		return answer, date, err
	}
	var status metav1.Status
	_ = json.Unmarshal(answer, &status) // a load balancer's error page has no message worth showing
	return nil, date, &StatusError{Code: response.StatusCode, Message: status.Message, Date: date}
}
