openapi: 3.1.0
info:
  title: tilewright
  version: "1"
  description: >-
    What `tilewright serve` answers. docs/service.md has its limits. Every GET also takes HEAD, and
    later releases may add members to a response.
servers:
  - url: http://127.0.0.1:8642
security:
  - token: []
  - {} # a service on loopback that was given no token

paths:
  /v1/best:
    get:
      operationId: best
      summary: The best known config, as `tilewright query` prints it
      description: Answered from memory. An inexact answer queues its problem, within a bound.
      parameters: &question
        - $ref: "#/components/parameters/op"
        - $ref: "#/components/parameters/keys"
        - $ref: "#/components/parameters/gpu"
        - $ref: "#/components/parameters/sm_count"
      responses:
        "200": { $ref: "#/components/responses/Answer" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "422": { $ref: "#/components/responses/Unsupported" }

  /v1/pins/{name}/best:
    parameters:
      - $ref: "#/components/parameters/pin"
    get:
      operationId: pinnedBest
      summary: The first answer that this question got under this name
      parameters: *question
      responses:
        "200": { $ref: "#/components/responses/Answer" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "422": { $ref: "#/components/responses/Unsupported" }
        "429": { $ref: "#/components/responses/Full" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/pins/{name}:
    parameters:
      - $ref: "#/components/parameters/pin"
    delete:
      operationId: unpin
      summary: Release the answers that are pinned under this name
      responses:
        "200":
          description: How many there were
          content:
            application/json:
              schema:
                type: object
                required: [released]
                properties:
                  released: { type: integer }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/jobs:
    get:
      operationId: listJobs
      summary: The jobs that have not ended, oldest first, without their results
      responses:
        "200":
          description: The jobs
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs: { type: array, items: { $ref: "#/components/schemas/Job" } }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
    post:
      operationId: addJob
      summary: Ask for a tuning
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/JobRequest" }
      responses:
        "200":
          description: An equal job, which is open or whose winners still stand
          headers: &location
            Location: { required: true, schema: { type: string } }
          content: &job
            application/json:
              schema: { $ref: "#/components/schemas/Job" }
        "202":
          description: A new job, which is on disk
          headers: *location
          content: *job
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "408": { $ref: "#/components/responses/Stalled" }
        "411": { $ref: "#/components/responses/NoLength" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/WrongType" }
        "422": { $ref: "#/components/responses/Unsupported" }
        "429": { $ref: "#/components/responses/Full" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/jobs/{id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: string, minLength: 1 } }
    get:
      operationId: showJob
      summary: A job's state, progress and results
      responses: &one_job
        "200":
          description: The job
          content: *job
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: cancelJob
      summary: Cancel a job, for all who share it
      description: Its finished records are kept. A job that has ended stays as it is.
      responses: *one_job

  /v1/wanted:
    get:
      operationId: listWanted
      summary: The problems that wait for a kind of GPU, those of jobs first
      parameters:
        - $ref: "#/components/parameters/gpu"
        - $ref: "#/components/parameters/sm_count"
      responses:
        "200":
          description: The problems
          content: &wanted
            application/json:
              schema: { $ref: "#/components/schemas/Wanted" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "422": { $ref: "#/components/responses/Unsupported" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: addWanted
      summary: Queue problems, to be tuned while a GPU is idle
      requestBody:
        required: true
        content: *wanted
      responses:
        "200":
          description: Those that are tuned, wanted already or past their family's bound are passed over
          content:
            application/json:
              schema:
                type: object
                required: [queued, refused]
                properties:
                  queued: { type: integer }
                  refused:
                    type: array
                    items:
                      type: object
                      required: [problem, error]
                      properties:
                        problem: { type: string }
                        error: { type: string }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "408": { $ref: "#/components/responses/Stalled" }
        "411": { $ref: "#/components/responses/NoLength" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/WrongType" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/records:
    get:
      operationId: listRecords
      summary: The store's winners, as `tilewright export` writes them
      parameters:
        - { name: all, in: query, description: Every record, schema: { type: boolean } }
        - name: gpu
          in: query
          description: Only this GPU. Its name, or one word of it.
          schema: { type: string }
        - { name: timing, in: query, schema: { enum: [device, host] } }
      responses:
        "200":
          description: Streamed in chunks. If the store fails meanwhile, the last chunk is missing.
          content: &rows
            application/x-ndjson:
              schema: { type: string, description: "A row a line: see docs/records.md" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: addRecords
      summary: Add all of these rows or none, as `tilewright import` does
      requestBody:
        required: true
        content: *rows
      responses:
        "200":
          description: They are on disk, and lookups see them
          content:
            application/json:
              schema:
                type: object
                required: [read, added]
                properties:
                  read: { type: integer }
                  added: { type: integer }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "408": { $ref: "#/components/responses/Stalled" }
        "411": { $ref: "#/components/responses/NoLength" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/WrongType" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/status:
    get:
      operationId: status
      summary: The release, the store and the known GPUs
      responses:
        "200":
          description: The status
          content:
            application/json:
              schema:
                type: object
                required: [version, store, winners, gpus]
                properties:
                  version: { type: string }
                  store: { type: string, description: Tells this store from every other }
                  winners: { type: integer, description: Without the shipped ones }
                  gpus: { type: array, items: { $ref: "#/components/schemas/Gpu" } }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }

  /v1/openapi.yaml:
    get:
      operationId: openapi
      summary: This file
      responses:
        "200":
          description: This file
          content:
            application/yaml: { schema: { type: string } }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }

  /healthz:
    get:
      operationId: health
      summary: Whether lookups are being answered
      security: []
      responses:
        "200":
          description: They are
          content:
            application/json:
              schema:
                type: object
                required: [status]
                properties:
                  status: { const: ok }
        "403": { $ref: "#/components/responses/Forbidden" }

  /metrics:
    get:
      operationId: metrics
      summary: Counts and times, for Prometheus
      responses:
        "200":
          description: In Prometheus's text format
          content:
            text/plain: { schema: { type: string } }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }

  /:
    get:
      operationId: report
      summary: The page that `tilewright report` writes
      security:
        - token: []
        - password: []
        - {}
      responses:
        "200":
          description: The page
          content:
            text/html: { schema: { type: string } }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer }
    password: { type: http, scheme: basic, description: "Any user name, and the token" }

  parameters:
    op:
      { name: op, in: query, required: true, schema: { type: string, examples: [attention] } }
    keys:
      name: keys
      in: query
      description: The op's keys, each as a parameter of its own
      style: form
      explode: true
      schema:
        type: object
        additionalProperties: { type: [string, integer, boolean] }
        examples:
          - { batch: 1, seq_len: 4224, heads: 24, head_dim: 128, dtype: bf16 }
    gpu:
      name: gpu
      in: query
      description: As for `query --gpu`. By default the service's first GPU, or one that has results.
      schema: { type: string, maxLength: 256 }
    sm_count:
      name: sm_count
      in: query
      description: Tells a MIG slice from the card whose name it shares
      schema: { type: integer, minimum: 1 }
    pin:
      name: name
      in: path
      required: true
      description: Any name that a run's ranks share, with no slash
      schema: { type: string, minLength: 1, maxLength: 128 }

  responses:
    Answer:
      description: A config that is legal for the problem and the GPU
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Answer" }
    Malformed:
      description: Bad JSON, an unknown op or key, or a value out of range
      content: &error
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoToken:
      description: The token is missing or wrong
      headers:
        WWW-Authenticate: { required: true, schema: { type: string } }
      content: *error
    Forbidden:
      description: It comes from another site's page, or names a host that is not this one
      content: *error
    NotFound: { description: There is no such job, content: *error }
    Stalled: { description: The body stopped coming, content: *error }
    NoLength: { description: The body has neither a length nor chunks, content: *error }
    TooLarge: { description: The body is past its limit, content: *error }
    WrongType: { description: "The body is not declared as JSON, or is compressed", content: *error }
    Unsupported: { description: "It is well formed, but no kernel or GPU serves it", content: *error }
    Full:
      description: The queue, or the room for pins, is full
      headers: &retry
        Retry-After: { required: true, schema: { type: integer } }
      content: *error
    Unavailable:
      description: The store is locked or cannot be written, or the service is stopping
      headers: *retry
      content: *error

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: { type: string, minLength: 1 }

    Config:
      type: object
      additionalProperties: { type: integer }

    Answer:
      type: object
      required: [origin, stale, template, config, precision, lat_ms, from, gpu, problem]
      properties:
        origin: { enum: [exact, nearest, other_gpu, default] }
        stale:
          type: array
          description: What differs between the winner's timing and the service's machine
          items: { enum: [template, nvrtc, driver] }
        template: { type: string }
        config: { $ref: "#/components/schemas/Config" }
        precision: { type: string }
        lat_ms: { type: [number, "null"], description: Null unless the origin is exact }
        from:
          type: [object, "null"]
          description: The winner that it was taken from
          required: [source, gpu, name, problem, lat_ms, ts]
          properties:
            source: { enum: [store, shipped] }
            gpu: { type: string }
            name: { type: string }
            problem: { type: string }
            lat_ms: { type: number }
            ts: { type: string }
            faster_baseline:
              type: object
              required: [name, lat_ms]
              properties:
                name: { type: string }
                lat_ms: { type: number }
        gpu: { type: string }
        problem: { type: string }

    JobRequest:
      type: object
      description: One of `op` with its keys beside it, `workloads` and `suite`, with any options
      properties:
        op: { type: string }
        workloads:
          type: array
          description: As in a suite file
          minItems: 1
          maxItems: 1024
          items: { type: object }
        defaults: { type: object, description: For `workloads` }
        suite: { type: string, description: A shipped suite's name }
        gpu: { type: string, maxLength: 256 }
        sm_count: { type: integer, minimum: 0 }
        budget: { type: number, minimum: 0, description: Seconds }
        template: { type: string }
        evals: { type: integer, minimum: 1, maximum: 100000 }
        exhaustive: { type: boolean }
        force: { type: boolean }
      oneOf:
        - required: [op]
        - required: [workloads]
        - required: [suite]
      examples:
        - { op: attention, batch: 1, seq_len: 5000, heads: 24, head_dim: 128, dtype: bf16 }
        - { suite: flux, gpu: H100, budget: 60 }

    Job:
      type: object
      required: [id, state, created, gpu, local, device, progress, error]
      properties:
        id: { type: string }
        state: { enum: [queued, running, done, failed, cancelled] }
        created: { type: string, format: date-time }
        gpu: { type: string }
        local:
          type: boolean
          description: False if the service lacks this GPU, and waits for other machines' winners
        device: { type: [integer, "null"], description: The card that took it }
        progress:
          type: object
          required: [workloads, finished, current]
          properties:
            workloads: { type: integer }
            finished: { type: integer }
            current:
              type: [object, "null"]
              description: The workload whose configs are being timed
              required: [name, tried, of]
              properties:
                name: { type: string }
                tried: { type: integer }
                of: { type: integer }
        error: { type: [string, "null"] }
        results:
          type: array
          items:
            type: object
            required: [name, problem, state]
            properties:
              name: { type: string }
              problem: { type: string }
              state: { enum: [tuned, reused, out_of_time, failed] }
              template: { type: string }
              config: { $ref: "#/components/schemas/Config" }
              lat_ms: { type: number }
              legal: { type: integer }
              tried: { type: integer }
              failed: { type: integer, description: "Configs that were wrong, crashed or hung" }
              seconds: { type: number }
              error: { type: string }

    Gpu:
      type: object
      required: [name, arch, sm_count]
      properties:
        name: { type: string }
        arch: { type: integer, minimum: 0, description: Compute capability times ten }
        sm_count: { type: integer, minimum: 0 }
        cards: { type: integer, description: "In the status, how many the service's machine has" }

    Wanted:
      type: object
      required: [gpu, problems]
      properties:
        gpu: { $ref: "#/components/schemas/Gpu" }
        problems:
          type: array
          maxItems: 2048
          items:
            type: string
            examples: [attention batch=1 dtype=bf16 head_dim=128 heads=24 seq_len=5000]
