Description: The bucket and the two roles that lyot-ray's cluster.yaml uses. Deploy it once.

Parameters:
  Bucket: {Type: String}

Resources:
  Results:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    Properties:
      BucketName: {Ref: Bucket}
      # A worker that is taken away during a large upload leaves parts, unlisted but billed.
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  UseResults:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetBucketLocation]
            Resource: {Fn::GetAtt: [Results, Arn]}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: {Fn::Sub: "${Results.Arn}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [{Ref: UseResults}]

  # The role that Ray would make for the head may not give a role to the workers that it starts.
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [{Ref: UseResults}, "arn:aws:iam::aws:policy/AmazonEC2FullAccess"]
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: iam:PassRole, Resource: {Fn::GetAtt: [WorkerRole, Arn]}}
              - Effect: Allow
                Action: ssm:GetParameters
                Resource: arn:aws:ssm:*::parameter/aws/service/deeplearning/*

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: lyot-ray-worker, Roles: [{Ref: WorkerRole}]}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: lyot-ray-head, Roles: [{Ref: HeadRole}]}
