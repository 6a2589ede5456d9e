# Three parties for trying things out, each with its own MariaDB. They pair and train the demo's model:
#
#   docker compose -f docker/compose.yaml up --build
#
# Not for real data: the parties grant each other everything, speak plain HTTP, and have known passwords.

x-party: &party
  build: {context: .., dockerfile: docker/Dockerfile}
  command: [trial-party]
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 20s

x-environment: &environment
  FEDSCHED_ALLOW_PLAIN_HTTP: "true"
  FEDSCHED_DATABASE_TIMEOUT: 3m
  TRIAL_CARDS: /cards

x-database: &database
  image: mariadb:11.4
  environment:
    MARIADB_DATABASE: fedsched
    MARIADB_USER: fedsched
    MARIADB_PASSWORD: trial
    MARIADB_RANDOM_ROOT_PASSWORD: "yes"

services:
  guest:
    <<: *party
    environment:
      <<: *environment
      TRIAL_ROLE: guest
      FEDSCHED_PARTY_ID: "9999"
      FEDSCHED_URL: http://guest:9380
      FEDSCHED_DATABASE: mysql://fedsched:trial@guest-db/fedsched
    depends_on: [guest-db]
    networks: [parties, guest-side]
    ports: ["127.0.0.1:9380:9380"]
    volumes: ["guest:/var/lib/fedsched", "cards:/cards"]
  host:
    <<: *party
    environment:
      <<: *environment
      TRIAL_ROLE: host
      FEDSCHED_PARTY_ID: "10000"
      FEDSCHED_URL: http://host:9380
      FEDSCHED_DATABASE: mysql://fedsched:trial@host-db/fedsched
    depends_on: [host-db]
    networks: [parties, host-side]
    volumes: ["host:/var/lib/fedsched", "cards:/cards"]
  arbiter:
    <<: *party
    environment:
      <<: *environment
      TRIAL_ROLE: arbiter
      FEDSCHED_PARTY_ID: "10001"
      FEDSCHED_URL: http://arbiter:9380
      FEDSCHED_DATABASE: mysql://fedsched:trial@arbiter-db/fedsched
    depends_on: [arbiter-db]
    networks: [parties, arbiter-side]
    volumes: ["arbiter:/var/lib/fedsched", "cards:/cards"]

  guest-db:
    <<: *database
    networks: [guest-side]
    volumes: ["guest-db:/var/lib/mysql"]
  host-db:
    <<: *database
    networks: [host-side]
    volumes: ["host-db:/var/lib/mysql"]
  arbiter-db:
    <<: *database
    networks: [arbiter-side]
    volumes: ["arbiter-db:/var/lib/mysql"]

networks:
  parties: {}
  guest-side: {internal: true}
  host-side: {internal: true}
  arbiter-side: {internal: true}

volumes: {cards: {}, guest: {}, host: {}, arbiter: {}, guest-db: {}, host-db: {}, arbiter-db: {}}
