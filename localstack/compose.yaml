# Untested. The same servers on the same ports, for trying the examples where there is Docker.
services:
  localstack:
    image: localstack/localstack:4.14.0
    ports: ["127.0.0.1:4566:4566"]
    environment:
      SERVICES: dynamodb,events,firehose,iam,kinesis,s3,sns,sqs,stepfunctions,sts
      DISABLE_EVENTS: "1"
      SKIP_SSL_CERT_DOWNLOAD: "1"
      KINESIS_LATENCY: "0"
  moto:
    image: motoserver/moto:5.2.7
    ports: ["127.0.0.1:4567:5000"]
  postgres:
    image: postgres:18
    command: ["-c", "fsync=off", "-c", "deadlock_timeout=50ms"]
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_HOST_AUTH_METHOD: trust
  mysql:
    image: mysql:9.6.0
    ports: ["127.0.0.1:3306:3306"]
    environment:
      MYSQL_ALLOW_EMPTY_PASSWORD: "yes"
  mariadb:
    image: mariadb:10.11
    ports: ["127.0.0.1:3307:3306"]
    environment:
      MARIADB_ALLOW_EMPTY_ROOT_PASSWORD: "yes"
