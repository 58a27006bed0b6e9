package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// jsonAPI is a client of a JSON API: Kubernetes' or Patroni's.
type jsonAPI struct {
	base, token string
	client      *http.Client
}

// open returns the body of a successful response.
func (a jsonAPI) open(ctx context.Context, verb, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, verb, a.base+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if verb == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	if a.token != "" {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s: %s", verb, path, response.Status, text)
	}
	return response.Body, nil
}

// do decodes the response into reply, unless that is nil.
func (a jsonAPI) do(ctx context.Context, verb, path, body string, reply any) error {
	response, err := a.open(ctx, verb, path, body)
	if err != nil {
		return err
	}
	defer response.Close()
	if reply == nil {
		return nil
	}
	return json.NewDecoder(response).Decode(reply)
}
